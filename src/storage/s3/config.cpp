#include "storage/s3/config.h"

#include <unistd.h>

#include "base/log.h"
#include "http/http.h"

namespace sluice::storage::s3 {
namespace {

// A parameter, else a variable, else the profile.
class Lookup {
 public:
  Lookup(const Context& context, const Profiles::Profile& profile) : context_(context), profile_(profile) {}

  std::optional<std::string> operator()(const char* param, std::initializer_list<const char*> variables,
                                        const char* profileKey = "") const {
    if (auto value = context_.params.text(param)) return value;
    if (auto value = firstSet(context_.settings, variables)) return value;
    return valueIn(profile_, profileKey);
  }

 private:
  const Context& context_;
  const Profiles::Profile& profile_;
};

// They become part of a host name or of a signature.
void requirePlain(const char* what, const std::string& name) {
  if (urlEncoded(name) == name && !name.starts_with('.')) return;
  fail(NIXL_ERR_BACKEND, "the {} is {}: give its bare name, of letters, digits, dots and hyphens", what,
       inQuotes(name));
}

void readAddress(const Params& params, const Lookup& lookUp, Config& config) {
  const std::string endpoint =
      lookUp("endpoint_override", {"AWS_ENDPOINT_OVERRIDE", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"},
             "endpoint_url")
          .value_or(awsHost("s3", config.region));
  const auto url = Url::parse(endpoint, params.either("scheme", "http", "https").value_or("https"));
  if (!url) {
    const bool secret = endpoint.find_first_of("@?") != std::string::npos;
    fail(NIXL_ERR_BACKEND, "the endpoint {}: use host:port, with http:// or https:// if you like",
         secret ? "has a user name or a query" : "is " + inQuotes(endpoint));
  }
  const bool inHost = params.flag("use_virtual_addressing");
  config.server = fmt::format("{}://{}{}{}", url->scheme, inHost ? config.bucket + "." : "", url->host,
                              url->port.empty() ? "" : ":" + url->port);
  config.bucketUrl = config.server + url->path + (inHost ? "" : "/" + config.bucket);
}

}  // namespace

std::string awsHost(std::string_view service, const std::string& region) {
  return fmt::format("{}.{}.amazonaws.com{}", service, region, region.starts_with("cn-") ? ".cn" : "");
}

Config Config::read(const Context& context, const Profiles::Profile& profile) {
  constexpr unsigned kMostThreads = 16;
  const Params& params = context.params;
  const Lookup lookUp(context, profile);
  Config config;
  config.bucket = lookUp("bucket", {"AWS_DEFAULT_BUCKET"}).value_or("");
  if (config.bucket.empty()) fail(NIXL_ERR_BACKEND, "give the parameter bucket, or set AWS_DEFAULT_BUCKET");
  requirePlain("bucket", config.bucket);
  config.region = lookUp("region", {"AWS_REGION", "AWS_DEFAULT_REGION"}, "region").value_or("us-east-1");
  requirePlain("region", config.region);
  readAddress(params, lookUp, config);
  config.caFile = lookUp("ca_bundle", {"AWS_CA_BUNDLE"}, "ca_bundle").value_or("");
  if (!config.caFile.empty() && access(config.caFile.c_str(), R_OK) != 0)
    failSystem(fmt::format("read the ca_bundle {}", inQuotes(config.caFile)));

  const auto orElse = [](uint64_t given, unsigned usual) {
    return given != 0 ? static_cast<unsigned>(given) : usual;
  };
  config.connections = orElse(params.count("max_connections", 1024), context.crew.size() < 4 ? 32 : 64);
  config.threads = std::clamp(orElse(params.count("num_threads", UINT32_MAX), context.crew.size() / 2), 1U,
                              std::min(config.connections, kMostThreads));
  config.attempts = context.settings.count("AWS_MAX_ATTEMPTS", 1, 1'000'000);
  config.multipartFrom = params.count("crtMinLimit", INT64_MAX);
  config.checksums = params.either("req_checksum", "required", "supported") == "supported";
  config.stallTimeout = context.stallTimeout;

  params.either("resp_checksum", "required", "supported");
  params.count("throughput_target_gbps", UINT32_MAX);
  if (params.flag("accelerated"))
    log(Level::Warn, "the OBJ back end has no vendor engines, and speaks plain S3 despite `accelerated`");
  return config;
}

}  // namespace sluice::storage::s3
