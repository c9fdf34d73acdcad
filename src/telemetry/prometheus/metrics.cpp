#include "telemetry/prometheus/metrics.h"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/crypto.h"

namespace sluice::telemetry {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;
using Labels = std::vector<ClientMetric::Label>;

// A byte that is not UTF-8 would fail the whole scrape. Names that had such bytes stay apart.
std::string validUtf8(std::string_view text) {
  using nlohmann::json;
  const std::string valid = json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
  return valid == text ? valid : fmt::format("{}-{:x}", valid, checksum(text));
}

Labels with(Labels labels, const char* name, std::string_view value) {
  labels.push_back({name, validUtf8(value)});
  return labels;
}

class Families {
 public:
  void add(const Snapshot& agent, const Labels& labels) {
    agent_ = &agent;
    addEvents(labels);
    addTraffic("path", agent.paths, labels);
    addTraffic("peer", agent.peers, labels);
    addMishaps("sluice_", agent.totals.all, labels);
    for (const auto& [name, traffic] : agent.peers)
      addMishaps("sluice_peer_", traffic, with(labels, "peer", name));
  }

  std::vector<prometheus::MetricFamily> take() {
    std::vector<prometheus::MetricFamily> all;
    for (auto& [name, family] : byName_) all.push_back(std::move(family));
    return all;
  }

 private:
  ClientMetric& series(const std::string& name, MetricType type, const std::string& help,
                       const Labels& labels) {
    auto& family = byName_.try_emplace(name, prometheus::MetricFamily{name, help, type, {}}).first->second;
    family.metric.emplace_back().label = labels;
    return family.metric.back();
  }

  void counter(const std::string& name, const std::string& help, const Labels& labels, uint64_t value) {
    series(name + "_total", MetricType::Counter, help, labels).counter.value = static_cast<double>(value);
  }

  uint64_t ifExported(uint32_t type, uint64_t value) const {
    return agent_->exported >> type & 1 ? value : 0;
  }

  void addEvents(const Labels& labels) {
    struct Summed {
      EventType type;
      const char* help;
      const char* gauge;
    };
    const Totals& totals = agent_->totals;
    for (const auto& [type, help, gauge] : {
             Summed{kTxBytes, "Bytes of completed WRITEs", "agent_tx_last_bytes"},
             {kRxBytes, "Bytes of completed READs", "agent_rx_last_bytes"},
             {kTxRequests, "Completed WRITEs", nullptr},
             {kRxRequests, "Completed READs", nullptr},
             {kRegistered, "Bytes of registrations", "agent_memory_registered_last_bytes"},
             {kDeregistered, "Bytes of deregistrations", "agent_memory_deregistered_last_bytes"},
             {kXferTime, "Microseconds from a post to the request's end", "agent_xfer_time"},
             {kPostTime, "Microseconds inside a post", "agent_xfer_post_time"},
             {kDropped, "Events that found the ring file full", nullptr},
         }) {
      counter(kEventNames[type], help, labels, ifExported(type, totals.sums[type]));
      if (!gauge) continue;
      series(gauge, MetricType::Gauge, fmt::format("{}, of the latest alone", help), labels).gauge.value =
          static_cast<double>(ifExported(type, totals.last[type]));
    }
    for (uint32_t type = kFirstError; type < kDropped; ++type) {
      counter("agent_errors", "Failed calls and requests",
              with(labels, "status", std::string_view(kEventNames[type]).substr(sizeof "agent_err")),
              ifExported(type, totals.sums[type]));
    }
    addHistogram(kXferTime, agent_->xferTimes, labels);
    addHistogram(kPostTime, agent_->postTimes, labels);
  }

  void addHistogram(EventType type, const std::vector<uint64_t>& counts, const Labels& labels) {
    auto& histogram = series(fmt::format("{}_us", kEventNames[type]), MetricType::Histogram,
                             "How those microseconds are spread over completed requests", labels)
                          .histogram;
    histogram.sample_sum = static_cast<double>(ifExported(type, agent_->totals.sums[type]));
    for (size_t i = 0; i < counts.size(); ++i) {
      histogram.sample_count += ifExported(type, counts[i]);
      histogram.bucket.push_back(
          {histogram.sample_count, i < agent_->bounds.size() ? agent_->bounds[i] : INFINITY});
    }
  }

  void addTraffic(const char* kind, const Snapshot::Traffics& list, const Labels& labels) {
    for (const auto& [name, traffic] : list) {
      for (const nixl_xfer_op_t op : {NIXL_READ, NIXL_WRITE}) {
        counter(fmt::format("sluice_{}_bytes", kind), fmt::format("Bytes of completed requests, by {}", kind),
                with(with(labels, kind, name), "operation", op == NIXL_READ ? "read" : "write"),
                traffic.bytes[op]);
      }
    }
  }

  void addMishaps(const std::string& prefix, const Traffic& traffic, const Labels& labels) {
    counter(prefix + "stalls", "Requests that failed as their peer made no progress", labels, traffic.stalls);
    counter(prefix + "reconnects", "Links that were cut and dialled again", labels, traffic.reconnects);
  }

  const Snapshot* agent_ = nullptr;
  std::map<std::string, prometheus::MetricFamily> byName_;
};

}  // namespace

std::vector<prometheus::MetricFamily> metricsOf(const std::vector<Snapshot>& agents, bool byProcess) {
  Families families;
  std::set<uint64_t> seen;
  std::set<Labels> taken;
  for (const Snapshot& agent : agents) {
    if (!seen.insert(agent.id).second) continue;
    Labels labels = with(with({}, "agent_name", agent.agent), "hostname", agent.host);
    if (byProcess) labels = with(labels, "pid", std::to_string(agent.pid));
    if (!agent.localRank.empty()) labels = with(labels, "local_rank", agent.localRank);
    // Two live agents may share a name, and processes in different containers a pid.
    if (byProcess || agent.namesake) labels = with(labels, "agent_instance", std::to_string(agent.number));
    if (!taken.insert(labels).second) labels.back().value += fmt::format("-{:x}", agent.id);
    families.add(agent, labels);
  }
  return families.take();
}

}  // namespace sluice::telemetry
