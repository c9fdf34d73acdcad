#include "storage/s3/verdict.h"

#include "storage/s3/xml.h"

namespace sluice::storage::s3 {
namespace {

Verdict onBrokenExchange(const Http::Exchange& exchange, const Config& config) {
  const auto verdict = [&](Verdict::Kind kind, const char* cure) {
    return Verdict{kind, {fmt::format("{}: {}{}", config.server, exchange.failure(), cure)}};
  };
  switch (exchange.result().value_or(CURLE_OK)) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return verdict(Verdict::Final, "; name its authority's certificate in ca_bundle");
    case CURLE_SSL_CONNECT_ERROR:
      return verdict(Verdict::Transient, "; for a server without TLS, set scheme to http");
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WRITE_ERROR:
      return verdict(Verdict::Final, "; check that the endpoint is an S3 server");
    default:
      return verdict(Verdict::Transient, "");
  }
}

}  // namespace

Verdict Verdict::on(const Http::Exchange& exchange, const Config& config, bool hadCredentials) {
  const long status = exchange.status();
  // A server that refuses a body may hang up before it has all of it.
  if (exchange.result() != CURLE_OK && status < 300) return onBrokenExchange(exchange, config);
  if (status / 100 == 2 && exchange.reply.empty()) return {Success, {}};
  const Xml reply(exchange.reply);
  // Completing an upload sends its status before it knows.
  if (status / 100 == 2 && !reply.has("Error")) return {Success, {}};

  std::string cause = fmt::format("{} answers with {}", config.server, reply.complaint(status));
  const std::string region = exchange.header("x-amz-bucket-region");
  if (!region.empty() && region != config.region) {
    cause += fmt::format("; set region to {}", inQuotes(region));
  } else if (status == 403) {
    cause += hadCredentials
                 ? "; check the keys, and that they have s3:ListBucket, without which a missing object looks "
                   "like this"
                 : "; no credentials were found, so set access_key and secret_key, or AWS's variables";
  }
  const std::string code = reply.text("Code");
  const bool transient = status == 408 || status == 429 || status == 500 ||
                         (status >= 502 && status <= 504) || code == "InternalError" || code == "SlowDown" ||
                         code == "ServiceUnavailable" || code == "RequestTimeout" || code == "ExpiredToken" ||
                         code == "BadDigest";
  return {transient ? Transient : Final, {cause, status}};
}

}  // namespace sluice::storage::s3
