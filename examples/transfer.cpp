// One agent writes a buffer to another and tells it so. Two processes would do the same, and pass the
// metadata and the address over any channel that they have.

#include <nixl.h>

#include <cstdlib>
#include <iostream>
#include <numeric>
#include <vector>

namespace {

void check(nixl_status_t status) {
  if (status >= NIXL_SUCCESS) return;
  std::cerr << nixlEnumStrings::statusStr(status) << ": " << sluice::lastError() << '\n';
  std::exit(1);
}

nixl_xfer_dlist_t offer(nixlAgent& agent, std::vector<int>& buffer) {
  nixlBackendH* backend = nullptr;
  check(agent.createBackend("UCX", {}, backend));
  nixl_reg_dlist_t regions(DRAM_SEG);
  regions.emplace(reinterpret_cast<uintptr_t>(buffer.data()), buffer.size() * sizeof(int), 0);
  check(agent.registerMem(regions));
  return regions.trim();
}

}  // namespace

int main() {
  std::vector<int> source(1 << 20);
  std::vector<int> destination(source.size());
  std::iota(source.begin(), source.end(), 0);

  nixlAgent initiator("initiator", nixlAgentConfig());
  nixlAgent target("target", nixlAgentConfig());
  const nixl_xfer_dlist_t local = offer(initiator, source);
  const nixl_xfer_dlist_t remote = offer(target, destination);

  std::string metadata;
  std::string name;
  check(target.getLocalMD(metadata));
  check(initiator.loadRemoteMD(metadata, name));

  nixl_opt_args_t extra;
  extra.notif = "it is all there";
  nixlXferReqH* request = nullptr;
  check(initiator.createXferReq(NIXL_WRITE, local, remote, name, request, &extra));
  check(initiator.postXferReq(request));
  check(initiator.waitXfer(request));

  nixl_notifs_t notifications;
  std::string path;
  check(target.waitNotifs(notifications));
  check(initiator.explainXfer(request, path));
  check(initiator.releaseXferReq(request));
  std::cout << notifications["initiator"].at(0) << '\n' << path << '\n';
  return destination == source ? 0 : 1;
}
