#include "discovery/etcd/http.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"

namespace sluice::etcd {
namespace {

constexpr size_t kMostReplyBytes = 2 * kMaxMetadataBytes;  // it comes in base64

using Sockets = std::map<curl_socket_t, Fd>;

curl_socket_t openSocket(void* sockets, curlsocktype /*purpose*/, curl_sockaddr* address) {
  Fd fd =
      Fd::from([&] { return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol); });
  const curl_socket_t number = fd.get();
  if (fd) (*static_cast<Sockets*>(sockets))[number] = std::move(fd);
  return number;
}

int closeSocket(void* sockets, curl_socket_t number) {
  static_cast<Sockets*>(sockets)->erase(number);
  return 0;
}

size_t append(char* bytes, size_t /*one*/, size_t count, void* reply) {
  auto& text = *static_cast<std::string*>(reply);
  if (text.size() + count > kMostReplyBytes) return 0;
  text.append(bytes, count);
  return count;
}

}  // namespace

Http::Http(const Config& config) : config_(config) {
  if (!multi_) failSystem("start libcurl");
}

Http::Exchange::Exchange(Http& http, const std::string& url, std::string body, const std::string& token)
    : http_(http), body_(std::move(body)) {
  if (!easy_) failSystem("start libcurl");
  // A member that has lost its cluster must fail us, not keep us waiting.
  for (const std::string& header : {std::string("Content-Type: application/json"), std::string("Expect:"),
                                    std::string("Grpc-Metadata-hasleader: true"), "Authorization:" + token}) {
    headers_.reset(curl_slist_append(headers_.release(), header.c_str()));
  }
  const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(easy_.get(), option, value); };
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_HTTPHEADER, headers_.get());
  set(CURLOPT_POSTFIELDS, body_.data());
  set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body_.size()));
  set(CURLOPT_WRITEFUNCTION, append);
  set(CURLOPT_WRITEDATA, &reply);
  set(CURLOPT_OPENSOCKETFUNCTION, openSocket);
  set(CURLOPT_OPENSOCKETDATA, &http.sockets_);
  set(CURLOPT_CLOSESOCKETFUNCTION, closeSocket);
  set(CURLOPT_CLOSESOCKETDATA, &http.sockets_);
  set(CURLOPT_ERRORBUFFER, error_.data());
  set(CURLOPT_PRIVATE, this);
  set(CURLOPT_PROXY, "");  // metadata holds keys, and a host's web proxy is not meant for it
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // or ending would wait for a name server
  const Config& config = http.config_;
  if (!config.caFile.empty()) {
    set(CURLOPT_CAINFO, config.caFile.c_str());
    set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }
  if (!config.certFile.empty()) set(CURLOPT_SSLCERT, config.certFile.c_str());
  if (!config.keyFile.empty()) set(CURLOPT_SSLKEY, config.keyFile.c_str());
  curl_multi_add_handle(http.multi_.get(), easy_.get());
}

Http::Exchange::~Exchange() {
  curl_multi_remove_handle(http_.multi_.get(), easy_.get());
}

bool Http::Exchange::ended() const {
  if (result_ && *result_ != CURLE_OK)
    fail(NIXL_ERR_REMOTE_DISCONNECT, "{}", error_[0] ? error_.data() : curl_easy_strerror(*result_));
  return result_.has_value();
}

long Http::Exchange::status() const {
  long code = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &code);
  return code;
}

void Http::pump() {
  int count = 0;
  curl_multi_perform(multi_.get(), &count);
  while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &count)) {
    Exchange* exchange = nullptr;
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &exchange);
    exchange->result_ = message->data.result;
  }
}

void Http::sleepUntil(Instant due) {
  const Instant now = Clock::now();
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(std::clamp<Instant>(due, now, now + 1h) - now);
  curl_multi_poll(multi_.get(), nullptr, 0, static_cast<int>(left.count()), nullptr);
}

void Http::wake() {
  curl_multi_wakeup(multi_.get());
}

}  // namespace sluice::etcd
