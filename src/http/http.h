// HTTP requests over libcurl, all on one thread. For modules alone, since the core does without libcurl.
#pragma once

#include <curl/curl.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/reactor.h"

namespace sluice {

class Http {
 public:
  // Once started, it runs while pump() is called, until it ends or is destroyed.
  class Exchange {
   public:
    // A reply of more bytes than that fails it, unless the owner sets a write function of its own.
    Exchange(Http& http, const std::string& url, size_t mostReplyBytes);
    Exchange(const Exchange&) = delete;
    Exchange& operator=(const Exchange&) = delete;
    ~Exchange();

    template <class Value>
    void set(CURLoption option, Value value) {
      curl_easy_setopt(easy_.get(), option, value);
    }
    // Throws for a value with a line break.
    void addHeader(std::string_view name, std::string_view value);
    void post(std::string body);
    void trustOnly(const std::string& caFile);  // if it is not empty
    void start();

    std::optional<CURLcode> result() const { return result_; }
    std::string failure() const;
    // Throws if it has failed.
    bool ended() const;
    long status() const;
    uint64_t bytesMoved() const;
    std::string header(const char* name) const;  // of the reply; empty if it has none

    // Adds to the reply. False if that would make it too long.
    bool keep(std::string_view bytes);
    std::string reply;  // so far; the owner may take from it

   private:
    friend class Http;

    Http& http_;
    const size_t mostReplyBytes_;
    std::string body_;
    std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
    std::unique_ptr<CURL, void (*)(CURL*)> easy_{curl_easy_init(), curl_easy_cleanup};
    std::array<char, CURL_ERROR_SIZE> error_{};
    std::optional<CURLcode> result_;
  };

  Http();
  Http(const Http&) = delete;
  Http& operator=(const Http&) = delete;

  void pump();
  void sleepUntil(Instant due);
  void wake() { reactor_.wake(); }  // from any thread

 private:
  curl_socket_t open(const curl_sockaddr& address);
  void watch(curl_socket_t socket, int what) noexcept;
  void act(curl_socket_t socket);

  // libcurl's own loop visits every exchange on each turn.
  Reactor reactor_;
  Instant timerDue_ = Instant::max();
  std::map<curl_socket_t, int> watched_;
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{nullptr, curl_multi_cleanup};
};

// A server's address as a user gives it.
struct Url {
  std::string scheme;  // http or https
  std::string host;
  std::string port;  // may be empty
  std::string path;  // without the last slash

  // Nothing if it is not one, or has a user name, a query or a fragment.
  static std::optional<Url> parse(const std::string& text, const std::string& usualScheme);
};

// Every byte but letters, digits and -._~ as %XX.
std::string urlEncoded(std::string_view text);

}  // namespace sluice
