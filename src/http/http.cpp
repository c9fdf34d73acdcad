#include "http/http.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace sluice {
namespace {

size_t append(char* bytes, size_t /*one*/, size_t count, void* exchange) {
  return static_cast<Http::Exchange*>(exchange)->keep({bytes, count}) ? count : 0;
}

std::string partOf(CURLU* url, CURLUPart which) {
  char* text = nullptr;
  curl_url_get(url, which, &text, 0);
  std::string part = text ? text : "";
  curl_free(text);
  return part;
}

}  // namespace

std::optional<Url> Url::parse(const std::string& text, const std::string& usualScheme) {
  if (text.find_first_of("@?#") != std::string::npos) return std::nullopt;
  const std::string whole = text.find("://") == std::string::npos ? usualScheme + "://" + text : text;
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, whole.c_str(), 0) != CURLUE_OK) return std::nullopt;
  Url url{partOf(parsed.get(), CURLUPART_SCHEME), partOf(parsed.get(), CURLUPART_HOST),
          partOf(parsed.get(), CURLUPART_PORT), partOf(parsed.get(), CURLUPART_PATH)};
  if (url.path.ends_with('/')) url.path.pop_back();
  return url.scheme == "http" || url.scheme == "https" ? std::optional(url) : std::nullopt;
}

std::string urlEncoded(std::string_view text) {
  if (text.empty()) return {};  // to libcurl a length of 0 means that it should count
  const std::unique_ptr<char, void (*)(void*)> encoded(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  if (!encoded) throw std::bad_alloc();
  return encoded.get();
}

Http::Http() {
  [[maybe_unused]] static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  multi_.reset(curl_multi_init());
  if (!multi_) failSystem("start libcurl");
  curl_multi_setopt(multi_.get(), CURLMOPT_MAXCONNECTS, 256L);  // or it closes those that idle for a moment
  curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this);
  curl_multi_setopt(
      multi_.get(), CURLMOPT_SOCKETFUNCTION,
      +[](CURL* /*easy*/, curl_socket_t socket, int what, void* self, void* /*ours*/) {
        static_cast<Http*>(self)->watch(socket, what);
        return 0;
      });
  curl_multi_setopt(multi_.get(), CURLMOPT_TIMERDATA, &timerDue_);
  curl_multi_setopt(
      multi_.get(), CURLMOPT_TIMERFUNCTION, +[](CURLM* /*multi*/, long milliseconds, void* due) {
        *static_cast<Instant*>(due) = milliseconds < 0 ? Instant::max() : Clock::now() + milliseconds * 1ms;
        return 0;
      });
}

Http::Exchange::Exchange(Http& http, const std::string& url, size_t mostReplyBytes)
    : http_(http), mostReplyBytes_(mostReplyBytes) {
  if (!easy_) failSystem("start libcurl");
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_WRITEFUNCTION, append);
  set(CURLOPT_WRITEDATA, this);
  set(CURLOPT_OPENSOCKETDATA, &http);
  set(
      CURLOPT_OPENSOCKETFUNCTION, +[](void* self, curlsocktype /*purpose*/, curl_sockaddr* address) {
        return static_cast<Http*>(self)->open(*address);
      });
  set(CURLOPT_ERRORBUFFER, error_.data());
  set(CURLOPT_PRIVATE, this);
  set(CURLOPT_PROXY, "");  // requests hold keys, and a host's web proxy is not meant for them
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // or ending would wait for a name server
}

Http::Exchange::~Exchange() {
  curl_multi_remove_handle(http_.multi_.get(), easy_.get());
}

bool Http::Exchange::keep(std::string_view bytes) {
  if (reply.size() + bytes.size() > mostReplyBytes_) return false;
  reply += bytes;
  return true;
}

// With an empty value, libcurl sends no such header.
void Http::Exchange::addHeader(std::string_view name, std::string_view value) {
  if (value.find_first_of("\r\n") != std::string::npos)
    fail(NIXL_ERR_MISMATCH, "the value for the header {} has a line break", name);
  const std::string line = fmt::format("{}:{}{}", name, value.empty() ? "" : " ", value);
  headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
}

void Http::Exchange::post(std::string body) {
  body_ = std::move(body);
  set(CURLOPT_POSTFIELDS, body_.data());
  set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body_.size()));
}

void Http::Exchange::trustOnly(const std::string& caFile) {
  if (caFile.empty()) return;
  set(CURLOPT_CAINFO, caFile.c_str());
  set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
}

void Http::Exchange::start() {
  set(CURLOPT_HTTPHEADER, headers_.get());
  curl_multi_add_handle(http_.multi_.get(), easy_.get());
}

std::string Http::Exchange::failure() const {
  return error_[0] ? error_.data() : curl_easy_strerror(result_.value_or(CURLE_OK));
}

bool Http::Exchange::ended() const {
  if (result_ && *result_ != CURLE_OK) fail(NIXL_ERR_REMOTE_DISCONNECT, "{}", failure());
  return result_.has_value();
}

uint64_t Http::Exchange::bytesMoved() const {
  curl_off_t up = 0;
  curl_off_t down = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_SIZE_UPLOAD_T, &up);
  curl_easy_getinfo(easy_.get(), CURLINFO_SIZE_DOWNLOAD_T, &down);
  return up + down;
}

std::string Http::Exchange::header(const char* name) const {
  curl_header* found = nullptr;
  return curl_easy_header(easy_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

long Http::Exchange::status() const {
  long code = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &code);
  return code;
}

// libcurl 7.88 closes a socket that is still connecting without a word, so it alone can own them. The next
// one may then get the number, and libcurl takes it to be watched already.
curl_socket_t Http::open(const curl_sockaddr& address) {
  std::unique_lock lock(processMutex());
  const int fd = socket(address.family, address.socktype | SOCK_CLOEXEC, address.protocol);
  if (fd < 0) return CURL_SOCKET_BAD;
  closeLibrarySocketOnFork(fd);
  lock.unlock();
  if (const auto stale = watched_.find(fd); stale != watched_.end()) watch(fd, stale->second);
  return fd;
}

void Http::watch(curl_socket_t socket, int what) noexcept {
  reactor_.unwatch(socket);
  watched_.erase(socket);
  if (what == CURL_POLL_REMOVE) return;
  try {
    watched_[socket] = what;
    reactor_.watch(
        socket, [this, socket] { act(socket); },
        (what & CURL_POLL_IN ? Reactor::kReadable : 0) | (what & CURL_POLL_OUT ? Reactor::kWritable : 0));
  } catch (const std::exception& failure) {  // its exchange then stalls
    log(Level::Warn, "{}", failure.what());
  }
}

void Http::act(curl_socket_t socket) {
  int count = 0;
  curl_multi_socket_action(multi_.get(), socket, 0, &count);
  while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &count)) {
    Exchange* exchange = nullptr;
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &exchange);
    exchange->result_ = message->data.result;
  }
}

void Http::pump() {
  if (Clock::now() >= timerDue_) {
    timerDue_ = Instant::max();
    act(CURL_SOCKET_TIMEOUT);
  }
  reactor_.dispatch(0s);
}

void Http::sleepUntil(Instant due) {
  reactor_.dispatchUntil(std::min(due, timerDue_));
}

}  // namespace sluice
