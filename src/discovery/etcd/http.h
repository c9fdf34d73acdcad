// POST requests over libcurl, all on one thread.
#pragma once

#include <curl/curl.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/fd.h"
#include "discovery/etcd/config.h"

namespace sluice::etcd {

class Http {
 public:
  // It runs while pump() is called, until it ends or is destroyed.
  class Exchange {
   public:
    Exchange(Http& http, const std::string& url, std::string body, const std::string& token);
    Exchange(const Exchange&) = delete;
    Exchange& operator=(const Exchange&) = delete;
    ~Exchange();

    // Throws if it has failed.
    bool ended() const;
    long status() const;

    std::string reply;  // so far; the owner may take from it

   private:
    friend class Http;

    Http& http_;
    const std::string body_;
    std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
    std::unique_ptr<CURL, void (*)(CURL*)> easy_{curl_easy_init(), curl_easy_cleanup};
    std::array<char, CURL_ERROR_SIZE> error_{};
    std::optional<CURLcode> result_;
  };

  explicit Http(const Config& config);

  void pump();
  void sleepUntil(Instant due);
  void wake();  // from any thread

 private:
  const Config& config_;
  std::map<curl_socket_t, Fd> sockets_;  // so that neither a forked nor a started child keeps them
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
};

}  // namespace sluice::etcd
