// The one source of credentials that tests/python cannot reach, since every test turns it off.

#include <netinet/in.h>
#include <sys/socket.h>

#include "conformance/suite.h"
#include "storage/s3/credentials.h"

namespace sluice::test {
namespace {

// Version 2 of the service, which answers only with a session token.
std::string answerTo(std::string_view request) {
  constexpr std::string_view kRoles = "GET /latest/meta-data/iam/security-credentials/";
  if (request.starts_with("PUT /latest/api/token ") && request.find("-ttl-seconds: ") != std::string::npos)
    return "session";
  if (!request.starts_with(kRoles) ||
      request.find("X-aws-ec2-metadata-token: session\r") == std::string::npos)
    return "";
  request.remove_prefix(kRoles.size());
  if (request.starts_with(' ')) return "worker\n";
  return request.starts_with("worker ")
             ? R"({"AccessKeyId": "id", "SecretAccessKey": "key", "Token": "token", "Expiration": "2030-01-01T02:00:00.5+02:00"})"
             : "";
}

TEST(InstanceMetadata, GivesTheKeysOfTheInstancesRoleOrNone) {
  Fd listener = Fd::from([] { return socket(AF_INET, SOCK_STREAM, 0); });
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof address;
  ASSERT_EQ(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);
  const std::string server = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  const std::atomic<bool> stopping{false};
  EXPECT_EQ(storage::s3::fromInstanceMetadata(server, stopping).id, "");

  listen(listener.get(), 1);
  std::thread serving([&] {
    for (int caller = 0; (caller = accept(listener.get(), nullptr, nullptr)) >= 0; close(caller)) {
      std::array<char, 4096> request{};
      recv(caller, request.data(), request.size() - 1, 0);
      const std::string body = answerTo(request.data());
      const std::string reply = fmt::format("HTTP/1.1 {} -\r\nContent-Length: {}\r\n\r\n{}",
                                            body.empty() ? 401 : 200, body.size(), body);
      send(caller, reply.data(), reply.size(), MSG_NOSIGNAL);
    }
  });
  const storage::s3::Credentials keys = storage::s3::fromInstanceMetadata(server, stopping);
  shutdown(listener.get(), SHUT_RDWR);
  serving.join();
  EXPECT_EQ(keys.id + keys.secret + keys.token, "idkeytoken");
  EXPECT_EQ(keys.expiry, std::chrono::system_clock::from_time_t(1893456000));
}

}  // namespace
}  // namespace sluice::test
