#include "storage/s3/credentials.h"

#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/log.h"
#include "storage/s3/command.h"
#include "storage/s3/xml.h"

namespace sluice::storage::s3 {
namespace {

using Stopping = const std::atomic<bool>&;
using Profile = Profiles::Profile;

constexpr Duration kPatience = 10s;

// One request, which the calling thread waits for.
class Fetch {
 public:
  explicit Fetch(const std::string& url) : exchange(http_, url, kMiB) {}

  std::string run(Stopping stopping, Duration patience = kPatience) {
    exchange.start();
    for (const Instant deadline = Clock::now() + patience; http_.pump(), !exchange.ended();) {
      if (stopping || Clock::now() > deadline) fail(NIXL_ERR_REMOTE_DISCONNECT, "it does not answer");
      http_.sleepUntil(Clock::now() + 50ms);
    }
    if (exchange.status() != 200)
      fail(NIXL_ERR_BACKEND, "it answers with {}", Xml(exchange.reply).complaint(exchange.status()));
    return exchange.reply;
  }

 private:
  Http http_;

 public:
  Http::Exchange exchange;
};

std::string contentsOf(const std::string& path) {
  const std::ifstream file(path);
  if (!file) failSystem(fmt::format("read {}", inQuotes(path)));
  std::ostringstream text;
  text << file.rdbuf();
  return std::string(trimmed(text.str()));
}

std::chrono::system_clock::time_point parseTime(const std::string& text) {
  std::tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (!rest) fail(NIXL_ERR_BACKEND, "its Expiration is not a time like 2030-01-31T12:00:00Z");
  std::tm zone{};
  strptime(rest + std::strspn(rest, ".0123456789"), "%z", &zone);
  return std::chrono::system_clock::from_time_t(timegm(&parts) - zone.tm_gmtoff);
}

// field(name) gives a part of a reply, or "" if there is none.
template <class Field>
Credentials credentialsIn(Field field) {
  Credentials found{
      field("AccessKeyId"), field("SecretAccessKey"), field("SessionToken") + field("Token"), {}};
  if (found.id.empty() || found.secret.empty())
    fail(NIXL_ERR_BACKEND, "its answer lacks AccessKeyId or SecretAccessKey");
  if (const std::string expiry = field("Expiration"); !expiry.empty()) found.expiry = parseTime(expiry);
  return found;
}

Credentials credentialsInJson(const std::string& text) {
  const auto reply = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  return credentialsIn([&](const char* name) {
    return reply.contains(name) && reply[name].is_string() ? reply[name].get<std::string>() : "";
  });
}

CredentialSource labelled(std::string label, CredentialSource source) {
  return [label = std::move(label), source = std::move(source)](Stopping stopping) {
    try {
      return source(stopping);
    } catch (const Error& error) {
      fail(NIXL_ERR_BACKEND, "no credentials came from {}: {}", label, error.what());
    }
  };
}

// AWS's token service.
struct Sts {
  std::string url;
  std::string region;
  std::string caFile;

  Credentials assumeRole(const Profile& role, const Credentials& caller, Stopping stopping) const {
    const auto tokenFile = valueIn(role, "web_identity_token_file");
    std::string form = fmt::format("Action=AssumeRole{}&Version=2011-06-15&RoleSessionName={}",
                                   tokenFile ? "WithWebIdentity" : "",
                                   urlEncoded(valueIn(role, "role_session_name").value_or("sluice")));
    for (const auto& [name, key] : {std::pair("RoleArn", "role_arn"),
                                    {"ExternalId", "external_id"},
                                    {"DurationSeconds", "duration_seconds"}}) {
      if (const auto value = valueIn(role, key)) form += fmt::format("&{}={}", name, urlEncoded(*value));
    }
    if (tokenFile) form += "&WebIdentityToken=" + urlEncoded(contentsOf(*tokenFile));
    Fetch fetch(url);
    fetch.exchange.addHeader("Content-Type", "application/x-www-form-urlencoded");
    fetch.exchange.post(std::move(form));
    fetch.exchange.trustOnly(caFile);
    caller.sign(fetch.exchange, region, "sts");
    const Xml reply(fetch.run(stopping));
    return credentialsIn([&](const char* name) { return reply.text(name); });
  }
};

std::optional<Credentials> keysIn(const Profile& profile) {
  const auto id = valueIn(profile, "aws_access_key_id");
  const auto secret = valueIn(profile, "aws_secret_access_key");
  if (!id || !secret) return std::nullopt;
  return Credentials{*id, *secret, valueIn(profile, "aws_session_token").value_or(""), {}};
}

bool namesCredentials(const Profile& profile) {
  return std::ranges::any_of(
      std::array{"aws_access_key_id", "role_arn", "credential_process", "sso_session", "sso_start_url"},
      [&](const char* key) { return profile.contains(key); });
}

// `host` gives the keys of the container or the instance, for a role that starts from those.
Credentials fromProfile(const Profiles& profiles, const std::string& name, const Sts& sts,
                        const CredentialSource& host, Stopping stopping, int depth = 0) {
  constexpr int kLongestChain = 8;
  const Profile profile = profiles.named(name);
  // The source of a role gives its own keys if it has any.
  if (const auto keys = keysIn(profile); keys && (depth > 0 || !profile.contains("role_arn"))) return *keys;
  if (profile.contains("role_arn")) {
    if (depth == kLongestChain) fail(NIXL_ERR_BACKEND, "its source_profile leads round in a circle");
    const auto source = valueIn(profile, "source_profile");
    const Credentials caller = profile.contains("web_identity_token_file") ? Credentials{}
                               : source ? fromProfile(profiles, *source, sts, host, stopping, depth + 1)
                                        : host(stopping);
    return sts.assumeRole(profile, caller, stopping);
  }
  if (const auto command = valueIn(profile, "credential_process")) {
    return labelled("its credential_process",
                    [&](Stopping) { return credentialsInJson(outputOf(*command, 60s, stopping)); })(stopping);
  }
  fail(NIXL_ERR_BACKEND,
       "profile {} has no aws_secret_access_key, role_arn or credential_process. For single sign-on, use "
       "another profile with `credential_process = aws configure export-credentials --profile NAME`",
       inQuotes(name));
}

CredentialSource fromContainer(const Settings& settings) {
  const auto relative = firstSet(settings, {"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"});
  const auto url = relative ? "http://169.254.170.2" + *relative
                            : firstSet(settings, {"AWS_CONTAINER_CREDENTIALS_FULL_URI"});
  if (!url) return nullptr;
  const auto tokenFile = firstSet(settings, {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"});
  const auto token = firstSet(settings, {"AWS_CONTAINER_AUTHORIZATION_TOKEN"});
  return labelled("the container's endpoint", [=](Stopping stopping) {
    Fetch fetch(*url);
    fetch.exchange.addHeader("Authorization", tokenFile ? contentsOf(*tokenFile) : token.value_or(""));
    return credentialsInJson(fetch.run(stopping));
  });
}

CredentialSource fromHost(const Settings& settings) {
  if (auto container = fromContainer(settings)) return container;
  const auto disabled = firstSet(settings, {"AWS_EC2_METADATA_DISABLED"});
  if (disabled && parseFlag("AWS_EC2_METADATA_DISABLED", *disabled))
    return [](Stopping) { return Credentials{}; };
  std::string server =
      firstSet(settings, {"AWS_EC2_METADATA_SERVICE_ENDPOINT"}).value_or("http://169.254.169.254");
  if (server.ends_with('/')) server.pop_back();
  return [server](Stopping stopping) { return fromInstanceMetadata(server, stopping); };
}

CredentialSource fixed(const std::optional<std::string>& id, const std::optional<std::string>& secret,
                       const std::optional<std::string>& token, const char* pair) {
  if (id.has_value() != secret.has_value())
    log(Level::Warn, "only one of {} is set, so it is not used", pair);
  if (!id || !secret) return nullptr;
  return [keys = Credentials{*id, *secret, token.value_or(""), {}}](Stopping) { return keys; };
}

}  // namespace

void Credentials::sign(Http::Exchange& exchange, const std::string& region, const char* service) const {
  if (id.empty()) return;
  if (!token.empty()) exchange.addHeader("x-amz-security-token", token);
  exchange.set(CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:{}", region, service).c_str());
  exchange.set(CURLOPT_USERNAME, id.c_str());
  exchange.set(CURLOPT_PASSWORD, secret.c_str());
}

Credentials fromInstanceMetadata(const std::string& server, Stopping stopping) {
  constexpr Duration kLocalPatience = 1s;
  try {
    Fetch session(server + "/latest/api/token");
    session.exchange.post("");
    session.exchange.set(CURLOPT_CUSTOMREQUEST, "PUT");
    session.exchange.addHeader("X-aws-ec2-metadata-token-ttl-seconds", "60");
    const std::string token = session.run(stopping, kLocalPatience);
    const auto get = [&](std::string_view role) {
      Fetch fetch(fmt::format("{}/latest/meta-data/iam/security-credentials/{}", server, role));
      fetch.exchange.addHeader("X-aws-ec2-metadata-token", token);
      return fetch.run(stopping, kLocalPatience);
    };
    return credentialsInJson(get(trimmed(get(""))));
  } catch (const Error& error) {
    log(Level::Info, "no credentials came from the instance metadata service: {}", error.what());
    return {};
  }
}

CredentialSource findCredentials(const Context& context, const Profiles& profiles, const Config& config) {
  const Params& params = context.params;
  const auto variable = [&](const char* name) { return firstSet(context.settings, {name}); };
  if (auto source = fixed(params.text("access_key"), params.text("secret_key"), params.text("session_token"),
                          "access_key and secret_key")) {
    return source;
  }
  if (auto source = fixed(variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"),
                          variable("AWS_SESSION_TOKEN"), "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")) {
    return source;
  }
  const Sts sts{firstSet(context.settings, {"AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"})
                    .value_or("https://" + awsHost("sts", config.region)),
                config.region, config.caFile};
  CredentialSource host = fromHost(context.settings);
  if (namesCredentials(profiles.chosen())) {
    return labelled(
        fmt::format("the AWS profile {}", inQuotes(profiles.chosenName())),
        [=](Stopping stopping) { return fromProfile(profiles, profiles.chosenName(), sts, host, stopping); });
  }
  const auto tokenFile = variable("AWS_WEB_IDENTITY_TOKEN_FILE");
  if (!tokenFile) return host;
  Profile role{{"web_identity_token_file", *tokenFile}};
  if (const auto arn = variable("AWS_ROLE_ARN")) role["role_arn"] = *arn;
  if (const auto name = variable("AWS_ROLE_SESSION_NAME")) role["role_session_name"] = *name;
  return labelled("AWS_WEB_IDENTITY_TOKEN_FILE",
                  [=](Stopping stopping) { return sts.assumeRole(role, {}, stopping); });
}

}  // namespace sluice::storage::s3
