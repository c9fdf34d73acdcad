// A profiler as NVTX defines one, which prints what it is told.

#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <list>
#include <string>

namespace {

const char* nameOf(nvtxDomainHandle_t domain) {
  return reinterpret_cast<const std::string*>(domain)->c_str();
}

nvtxDomainHandle_t create(const char* name) {
  static std::list<std::string> domains;
  return reinterpret_cast<nvtxDomainHandle_t>(&domains.emplace_back(name));
}

int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* event) {
  return std::printf("%s: %s %lu {", nameOf(domain), event->message.ascii, event->payload.ullValue);
}

void mark(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* event) {
  std::printf("%s %lu", event->message.ascii, event->payload.ullValue);
}

int pop(nvtxDomainHandle_t /*domain*/) {
  return std::printf("}\n");
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t exportTable) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(exportTable(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE2_DomainMarkEx] = reinterpret_cast<NvtxFunctionPointer>(mark);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
