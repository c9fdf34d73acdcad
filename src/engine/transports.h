#pragma once

#include <memory>
#include <vector>

#include "engine/metadata.h"
#include "transport/transport.h"

namespace sluice {

// The transports of one agent, the fastest first.
class Transports {
 public:
  // `stores` is driven like the others, but has no address.
  void create(const Host& host, Transport& stores);

  Contact contact() const;
  // Through the first transport that reaches the peer.
  std::shared_ptr<Channel> connect(uint64_t instance, const std::string& name, const Contact& contact) const;

  bool progress(Effort effort) const {
    bool worked = false;
    for (Transport* transport : driven_) worked |= transport->progress(effort);
    return worked;
  }
  bool hasWork() const;
  Duration answerTime() const;

  template <class... Params, class... Args>
  void tellAll(void (Transport::*method)(Params...), Args... args) const {
    for (Transport* transport : driven_) (transport->*method)(args...);
  }

 private:
  struct Entry {
    const char* name;
    std::unique_ptr<Transport> transport;
  };
  const Host* host_ = nullptr;
  std::vector<Entry> entries_;
  std::vector<Transport*> driven_;
};

}  // namespace sluice
