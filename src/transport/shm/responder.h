#pragma once

#include <string>
#include <unordered_map>

#include "transport/shm/handshake.h"
#include "transport/shm/link.h"

namespace sluice::shm {

// The target's end of a link. It checks every range against its own regions before a byte moves.
class Responder final : public Link {
 public:
  static std::shared_ptr<Responder> create(const Host& host, Answering::Joined joined);
  Responder(const Host& host, SharedMemory memory) : Link(host, kResponder, std::move(memory)) {}

 private:
  struct Served : Job {
    Service service = Service::Check;
    Batch* growing = nullptr;  // the batch, until its last segment has come
    uint64_t segmentsLeft = 0;
  };

  void onMessage(MessageType type, Reader& payload) override;
  void settle(Job& job) override;
  std::shared_ptr<Job> unpacker(uint64_t id) override;
  void onClosed(const Outcome& why) override;
  void beforeWork() override;
  bool readyForRequest() override;

  void stopRevoked();
  void serveInline(const RequestHead& head, Reader& payload);
  void onSegments(const RequestHead& head, Reader& payload);
  void extend(Served& job, const RequestHead& head, Reader& payload);
  void begin(const std::shared_ptr<Served>& job);
  void reply(uint64_t id, const Outcome& outcome, uint64_t checkedAt = 0, bool pathRefused = false);
  bool revoked(uint64_t id) const { return shared_.revoked[id % kWindow] >= id; }

  std::unordered_map<uint64_t, std::shared_ptr<Served>> jobs_;
  std::string notification_;                       // the parts so far
  std::vector<std::shared_ptr<Served>> stopping_;  // revoked, with chunks still being copied
  bool cmaAllowed_ = false;
  uint64_t pulse_ = 0;
};

}  // namespace sluice::shm
