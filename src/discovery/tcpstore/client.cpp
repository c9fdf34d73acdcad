#include "discovery/tcpstore/client.h"

#include "net/connector.h"

namespace sluice::tcpstore {
namespace {

enum class Op : uint8_t { Validate = 0, Set = 1, Get = 3, Check = 5, DeleteKey = 8 };
constexpr uint32_t kValidationMagic = 0x3C85F7CE;

Writer requestFor(Op op, std::string_view key) {
  Writer request;
  request.put(op);
  if (op == Op::Check) request.put<uint64_t>(1);
  request.putText(key);
  return request;
}

void requireSense(bool sensible) {
  if (!sensible) fail(NIXL_ERR_MISMATCH, "it does not answer as a TCPStore does");
}

}  // namespace

template <class Attempt, class LastActive>
auto Client::await(Attempt attempt, LastActive lastActive) {
  for (;;) {
    if (auto result = attempt()) return result;
    const Duration left = lastActive() + patience_ - Clock::now();
    if (stopping_) fail(NIXL_ERR_CANCELED, "the agent is ending");
    if (left <= 0s) {
      fail(NIXL_ERR_REMOTE_DISCONNECT, "no answer in {} s (NIXL_TCPSTORE_OP_TIMEOUT_MS)",
           Seconds(patience_).count());
    }
    reactor_.dispatch(left);
  }
}

std::string Client::receive(size_t bytes) {
  return *await([&] { return line_->take(bytes); }, [&] { return line_->lastActive(); });
}

template <Plain T>
T Client::receive() {
  const std::string bytes = receive(sizeof(T));
  return Reader(bytes, "the answer").get<T>();
}

Client::Client(Reactor& reactor, const Endpoint& server, Duration patience, const std::atomic<bool>& stopping)
    : reactor_(reactor), patience_(patience), stopping_(stopping) {
  Connector connector(reactor, server);
  line_ = await([&] { return connector.advance(); }, [began = Clock::now()] { return began; });
  line_->send(std::string(bytesOf(Op::Validate)).append(bytesOf(kValidationMagic)));
  confirm();  // before anything of ours goes to whatever listens there
}

void Client::set(std::string_view key, std::string_view value) {
  Writer request = requestFor(Op::Set, key);
  request.putText(value);
  line_->send(request.bytes());
}

void Client::remove(std::string_view key) {
  line_->send(requestFor(Op::DeleteKey, key).bytes());
  requireSense(receive<uint64_t>() <= 1);
}

std::vector<bool> Client::have(const std::vector<std::string>& keys) {
  std::string requests;
  for (const std::string& key : keys) requests += requestFor(Op::Check, key).bytes();
  line_->send(requests);
  std::vector<bool> present;
  for (const char missing : receive(keys.size())) {
    requireSense(missing == 0 || missing == 1);
    present.push_back(missing == 0);
  }
  return present;
}

std::string Client::get(std::string_view key) {
  line_->send(requestFor(Op::Get, key).bytes());
  const auto size = receive<uint64_t>();
  requireSense(size <= kMaxMetadataBytes);
  return receive(size);
}

void Client::checkOpen() {
  requireSense(!line_->take(1));
}

}  // namespace sluice::tcpstore
