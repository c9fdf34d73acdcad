#include "discovery/etcd/config.h"

#include <unistd.h>

#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "http/http.h"

namespace sluice::etcd {
namespace {

std::string parseEndpoint(const std::string& word, bool tls, const char* source) {
  if (word.find('@') != std::string::npos)
    fail(NIXL_ERR_INVALID_PARAM, "{} holds a user name: use SLUICE_ETCD_USER and SLUICE_ETCD_PASSWORD",
         source);
  const auto url = Url::parse(word, tls ? "https" : "http");
  if (!url || !url->path.empty()) {
    fail(NIXL_ERR_INVALID_PARAM, "{} names {}: use host:port, with http:// or https:// if you like", source,
         inQuotes(word));
  }
  if (tls && url->scheme == "http")
    fail(NIXL_ERR_INVALID_PARAM, "{} names {} though a TLS file is set: use https://", source,
         inQuotes(word));
  return fmt::format("{}://{}:{}", url->scheme, url->host, url->port.empty() ? "2379" : url->port);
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
