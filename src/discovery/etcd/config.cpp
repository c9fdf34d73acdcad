#include "discovery/etcd/config.h"

#include <curl/curl.h>
#include <unistd.h>

#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace sluice::etcd {
namespace {

std::string partOf(CURLU* url, CURLUPart which) {
  char* text = nullptr;
  curl_url_get(url, which, &text, 0);
  std::string part = text ? text : "";
  curl_free(text);
  return part;
}

std::string parseEndpoint(const std::string& word, bool tls, const char* source) {
  if (word.find('@') != std::string::npos)
    fail(NIXL_ERR_INVALID_PARAM, "{} holds a user name: use SLUICE_ETCD_USER and SLUICE_ETCD_PASSWORD",
         source);
  const std::string whole =
      word.find("://") == std::string::npos ? (tls ? "https://" : "http://") + word : word;
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
  const bool parsed = curl_url_set(url.get(), CURLUPART_URL, whole.c_str(), 0) == CURLUE_OK;
  const std::string scheme = partOf(url.get(), CURLUPART_SCHEME);
  if (!parsed || (scheme != "http" && scheme != "https") || partOf(url.get(), CURLUPART_PATH) != "/") {
    fail(NIXL_ERR_INVALID_PARAM, "{} names {}: use host:port, with http:// or https:// if you like", source,
         inQuotes(word));
  }
  if (tls && scheme == "http")
    fail(NIXL_ERR_INVALID_PARAM, "{} names {} though a TLS file is set: use https://", source,
         inQuotes(word));
  const std::string port = partOf(url.get(), CURLUPART_PORT);
  return fmt::format("{}://{}:{}", scheme, partOf(url.get(), CURLUPART_HOST), port.empty() ? "2379" : port);
}

}  // namespace

Config Config::read(const Settings& settings, std::string_view endpoints, const char* source) {
  const auto text = [&](const char* name) { return std::string(trimmed(settings.text(name).value_or(""))); };
  const auto file = [&](const char* name) {
    std::string path = text(name);
    if (!path.empty() && access(path.c_str(), R_OK) != 0)
      failSystem(fmt::format("read {} {}", name, inQuotes(path)));
    return path;
  };
  Config config{{},
                text("SLUICE_ETCD_USER"),
                text("SLUICE_ETCD_PASSWORD"),
                file("SLUICE_ETCD_CA_FILE"),
                file("SLUICE_ETCD_CERT_FILE"),
                file("SLUICE_ETCD_KEY_FILE")};
  if (config.user.empty() && !config.password.empty())
    fail(NIXL_ERR_INVALID_PARAM, "SLUICE_ETCD_PASSWORD needs SLUICE_ETCD_USER");

  std::string list(endpoints);
  std::replace(list.begin(), list.end(), ';', ',');
  const bool tls = !config.caFile.empty() || !config.certFile.empty();
  for (const std::string& word : NameList::parse(list).words)
    config.endpoints.push_back(parseEndpoint(word, tls, source));
  if (config.endpoints.empty()) fail(NIXL_ERR_INVALID_PARAM, "{} names no endpoint", source);
  return config;
}

}  // namespace sluice::etcd
