// Descriptors name ranges of memory; lists hold descriptors of one memory type in the caller's order.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "nixl_types.h"

class SLUICE_EXPORT nixlBasicDesc {
 public:
  uintptr_t addr;
  size_t len;
  uint64_t devId;

  nixlBasicDesc() = default;
  nixlBasicDesc(uintptr_t address, size_t length, uint64_t dev_id)
      : addr(address), len(length), devId(dev_id) {}
  // Reverses serialize(). A blob that is too short gives zeros.
  nixlBasicDesc(const nixl_blob_t& blob);

  friend bool operator==(const nixlBasicDesc&, const nixlBasicDesc&) = default;
  bool operator<(const nixlBasicDesc& other) const {
    return std::tie(devId, addr, len) < std::tie(other.devId, other.addr, other.len);
  }

  bool covers(const nixlBasicDesc& query) const {
    return devId == query.devId && query.addr >= addr && query.len <= len &&
           query.addr - addr <= len - query.len;
  }
  bool overlaps(const nixlBasicDesc& query) const {
    return devId == query.devId &&
           (addr < query.addr ? query.addr - addr < len
                              : addr - query.addr < query.len && (addr > query.addr || len > 0));
  }

  nixl_blob_t serialize() const;
  void print(const std::string& suffix) const;
};

// A range to register. Storage back ends read a path or a key from metaInfo.
class SLUICE_EXPORT nixlBlobDesc : public nixlBasicDesc {
 public:
  nixl_blob_t metaInfo;

  using nixlBasicDesc::nixlBasicDesc;
  nixlBlobDesc() = default;
  nixlBlobDesc(uintptr_t address, size_t length, uint64_t dev_id, nixl_blob_t meta_info)
      : nixlBasicDesc(address, length, dev_id), metaInfo(std::move(meta_info)) {}
  nixlBlobDesc(const nixlBasicDesc& desc, nixl_blob_t meta_info)
      : nixlBasicDesc(desc), metaInfo(std::move(meta_info)) {}
  nixlBlobDesc(const nixl_blob_t& blob);

  friend bool operator==(const nixlBlobDesc&, const nixlBlobDesc&) = default;

  nixl_blob_t serialize() const;
  void print(const std::string& suffix) const;
};

// A range of a named agent.
class SLUICE_EXPORT nixlRemoteDesc : public nixlBasicDesc {
 public:
  std::string remoteAgent;

  using nixlBasicDesc::nixlBasicDesc;
  nixlRemoteDesc() = default;
  nixlRemoteDesc(uintptr_t address, size_t length, uint64_t dev_id, std::string remote_agent)
      : nixlBasicDesc(address, length, dev_id), remoteAgent(std::move(remote_agent)) {}
  nixlRemoteDesc(const nixlBasicDesc& desc, std::string remote_agent)
      : nixlBasicDesc(desc), remoteAgent(std::move(remote_agent)) {}
  nixlRemoteDesc(const nixl_blob_t& blob);

  friend bool operator==(const nixlRemoteDesc&, const nixlRemoteDesc&) = default;

  nixl_blob_t serialize() const;
  void print(const std::string& suffix) const;
};

// `count` blocks of `len` bytes; block k starts at addr + k * stride.
class SLUICE_EXPORT nixlStrideDesc : public nixlBasicDesc {
 public:
  size_t stride = 0;
  size_t count = 0;

  using nixlBasicDesc::nixlBasicDesc;
  nixlStrideDesc() = default;
  nixlStrideDesc(uintptr_t address, size_t length, uint64_t dev_id, size_t block_stride, size_t block_count)
      : nixlBasicDesc(address, length, dev_id), stride(block_stride), count(block_count) {}
  nixlStrideDesc(const nixl_blob_t& blob);

  friend bool operator==(const nixlStrideDesc&, const nixlStrideDesc&) = default;

  nixl_blob_t serialize() const;
  void print(const std::string& suffix) const;
};

template <class T>
class SLUICE_EXPORT nixlDescList {
 public:
  nixlDescList(const nixl_mem_t& type, const int& init_size = 0)
      : type_(type), descs_(static_cast<size_t>(std::max(init_size, 0))) {}
  // Reads what serialize() wrote. Bad input gives an empty list.
  nixlDescList(nixlSerDes* deserializer);

  friend bool operator==(const nixlDescList&, const nixlDescList&) = default;

  nixl_mem_t getType() const { return type_; }
  int descCount() const { return static_cast<int>(descs_.size()); }
  bool isEmpty() const { return descs_.empty(); }

  const T& operator[](size_t index) const { return descs_[index]; }
  T& operator[](size_t index) { return descs_[index]; }
  auto begin() const { return descs_.begin(); }
  auto end() const { return descs_.end(); }
  auto begin() { return descs_.begin(); }
  auto end() { return descs_.end(); }

  void addDesc(const T& desc) { descs_.push_back(desc); }
  template <class... Args>
  T& emplace(Args&&... args) {
    return descs_.emplace_back(std::forward<Args>(args)...);
  }
  void resize(size_t count) { descs_.resize(count); }
  void reserve(size_t count) { descs_.reserve(count); }
  void clear() { descs_.clear(); }
  void remDesc(int index) {
    if (index < 0 || index >= descCount())
      throw std::out_of_range("no descriptor at index " + std::to_string(index));
    descs_.erase(descs_.begin() + index);
  }

  // The position of the first descriptor with this address, length and device, or NIXL_ERR_NOT_FOUND.
  int getIndex(const nixlBasicDesc& query) const {
    const auto found = std::find_if(begin(), end(), [&](const nixlBasicDesc& desc) { return desc == query; });
    return found == end() ? NIXL_ERR_NOT_FOUND : static_cast<int>(found - begin());
  }

  // The same ranges as basic descriptors.
  nixlDescList<nixlBasicDesc> trim() const {
    nixlDescList<nixlBasicDesc> trimmed(type_);
    trimmed.reserve(descs_.size());
    for (const nixlBasicDesc& desc : descs_) trimmed.addDesc(desc);
    return trimmed;
  }

  nixl_status_t serialize(nixlSerDes* serializer) const;
  std::string to_string(bool compact = false) const;
  void print() const;

 private:
  nixl_mem_t type_ = DRAM_SEG;
  std::vector<T> descs_;
};

using nixl_xfer_dlist_t = nixlDescList<nixlBasicDesc>;
using nixl_local_dlist_t = nixlDescList<nixlBasicDesc>;
using nixl_reg_dlist_t = nixlDescList<nixlBlobDesc>;
using nixl_remote_dlist_t = nixlDescList<nixlRemoteDesc>;
using nixl_stride_dlist_t = nixlDescList<nixlStrideDesc>;
