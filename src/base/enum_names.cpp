#include <array>

#include "nixl_types.h"

namespace {

template <size_t N>
std::string nameAt(const std::array<const char*, N>& names, long index, const char* otherwise) {
  return index >= 0 && index < static_cast<long>(N) ? names[index] : otherwise;
}

}  // namespace

std::string nixlEnumStrings::memTypeStr(const nixl_mem_t& mem) {
  return nameAt(std::array{"DRAM_SEG", "VRAM_SEG", "BLK_SEG", "OBJ_SEG", "FILE_SEG"}, mem, "BAD_SEG");
}

std::string nixlEnumStrings::xferOpStr(const nixl_xfer_op_t& op) {
  return nameAt(std::array{"READ", "WRITE"}, op, "BAD_OP");
}

std::string nixlEnumStrings::statusStr(const nixl_status_t& status) {
  constexpr std::array kDescending{
      "NIXL_IN_PROG",           "NIXL_SUCCESS",           "NIXL_ERR_NOT_POSTED",
      "NIXL_ERR_INVALID_PARAM", "NIXL_ERR_BACKEND",       "NIXL_ERR_NOT_FOUND",
      "NIXL_ERR_MISMATCH",      "NIXL_ERR_NOT_ALLOWED",   "NIXL_ERR_REPOST_ACTIVE",
      "NIXL_ERR_UNKNOWN",       "NIXL_ERR_NOT_SUPPORTED", "NIXL_ERR_REMOTE_DISCONNECT",
      "NIXL_ERR_CANCELED",      "NIXL_ERR_NO_TELEMETRY"};
  return nameAt(kDescending, long{NIXL_IN_PROG} - status, "BAD_STATUS");
}
