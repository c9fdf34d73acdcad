#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/codec.h"
#include "base/limits.h"
#include "discovery/service.h"
#include "net/line.h"

namespace sluice::tcpstore {

// The most that PyTorch's libuv server takes; it hangs up on more.
inline constexpr uint64_t kMaxKeyBytes = 8 * kKiB;
inline constexpr uint64_t kMaxValueBytes = 8 * kMiB;

// One connection to PyTorch's TCPStore. Calls block, and after one has thrown the client is of no more use.
class Client {
 public:
  // `patience` is how long an operation may go without progress.
  Client(Reactor& reactor, const Endpoint& server, Duration patience, const std::atomic<bool>& stopping);

  // The server does not answer a set. It is known to have taken it once it answers anything later.
  void set(std::string_view key, std::string_view value);
  void remove(std::string_view key);
  std::vector<bool> have(const std::vector<std::string>& keys);
  std::string get(std::string_view key);
  void confirm() { have({"/"}); }
  // Throws if the server has hung up.
  void checkOpen();

 private:
  template <class Attempt, class LastActive>
  auto await(Attempt attempt, LastActive lastActive);
  std::string receive(size_t bytes);
  template <Plain T>
  T receive();

  Reactor& reactor_;
  const Duration patience_;
  const std::atomic<bool>& stopping_;
  std::unique_ptr<Line> line_;
};

}  // namespace sluice::tcpstore
