// Processes that meet in etcd. Each writes only its own key, and sees the others' writes through a watch, in
// the same order as they all do. A newcomer learns of nobody but those who answer it, so the keys of a killed
// run count for nothing. It proposes a roster once it has heard from enough of them, and the first one
// stands.

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/codec.h"
#include "base/crypto.h"
#include "discovery/etcd/client.h"
#include "discovery/service.h"
#include "flags.h"
#include "team.h"

namespace nixlbench {
namespace {

constexpr std::chrono::seconds kLease = 10s;
constexpr std::chrono::seconds kConnectingTime = 10s;
constexpr std::chrono::seconds kMeetingTime = 180s;

using Roster = std::vector<uint64_t>;  // of ids, by rank

struct Note {
  uint64_t id = 0;
  int64_t joined = 0;  // the revision of its writer's first note; 0 in that one
  int32_t processes = 0;
  bool running = false;  // on the roster; else that is empty or a proposal
  Roster roster;
  std::string message;

  std::string encode() const {
    Writer writer;
    writer.put(id);
    writer.put(joined);
    writer.put(processes);
    writer.put<uint8_t>(running);
    writer.put<uint64_t>(roster.size());
    for (const uint64_t member : roster) writer.put(member);
    return writer.bytes() + message;
  }

  static Note decode(std::string_view bytes) {
    Reader reader(bytes, "another process's key in etcd");
    Note note{reader.get<uint64_t>(),
              reader.get<int64_t>(),
              reader.get<int32_t>(),
              reader.get<uint8_t>() != 0,
              {},
              {}};
    note.roster.resize(reader.getCount(sizeof(uint64_t)));
    for (uint64_t& member : note.roster) member = reader.get<uint64_t>();
    note.message = reader.rest();
    return note;
  }
};

etcd::Config readConfig() {
  const std::string endpoints = text("etcd_endpoints");
  return etcd::Config::read(Settings(), endpoints.empty() ? "http://localhost:2379" : endpoints,
                            "--etcd_endpoints");
}

class EtcdRuntime final : public Runtime {
 public:
  explicit EtcdRuntime(int processes) { ours_.processes = processes; }

  Instant work(Team& team) override {
    if (lease_ == 0 && !connect()) return Clock::now() + 100ms;
    // Writing takes in more of the watch, which would then wake nobody.
    for (std::vector<etcd::Entry> puts; !(puts = usingEtcd([&] { return client_.takePuts(); })).empty();) {
      for (const etcd::Entry& entry : puts) onNote(team, Note::decode(entry.value), entry.revision);
    }
    if (!ours_.running && Clock::now() - began_ > kMeetingTime) {
      fail(NIXL_ERR_REMOTE_DISCONNECT, "{} processes did not meet in group {} within {} s", ours_.processes,
           inQuotes(group_), kMeetingTime.count());
    }
    if (!ours_.running && Clock::now() - wroteAt_ > kLease / 3) send("");  // which keeps the lease
    return Instant::max();
  }

  void send(const std::string& message) override {
    Note note = ours_;
    note.message = message;
    const etcd::Entry entry{fmt::format("{}{:016x}", prefix_, ours_.id), note.encode()};
    usingEtcd([&] { client_.put({&entry, 1}, lease_); });
    wroteAt_ = Clock::now();
    client_.wake();
  }

  void sleepUntil(Instant due) override { client_.sleepUntil(due); }
  void wake() override { client_.wake(); }
  void leave() override {
    if (lease_ != 0 && !broken_) client_.revoke(lease_);
  }

 private:
  template <class Call>
  auto usingEtcd(Call call) -> decltype(call()) {
    try {
      return call();
    } catch (const Error& error) {
      broken_ = true;
      fail(error.status(), "cannot use etcd at {}: {}", client_.endpoint(), error.what());
    }
  }

  // A launcher may have started etcd only just now.
  bool connect() {
    etcd::Lease lease = 0;
    try {
      lease = client_.grant(kLease);
      client_.watch(prefix_, prefix_.substr(0, prefix_.size() - 1) + static_cast<char>('/' + 1));
    } catch (const Error& error) {
      if (error.status() == NIXL_ERR_NOT_ALLOWED || Clock::now() - began_ > kConnectingTime) {
        fail(error.status(),
             "cannot use etcd at {}: {}. Two processes need none with --runtime_type=ASIO or LOCAL",
             fmt::join(client_.endpoints(), ", "), error.what());
      }
      client_.failOver();
      return false;
    }
    lease_ = lease;
    send("");
    return true;
  }

  void onNote(Team& team, Note note, int64_t revision) {
    const bool newcomer = note.joined == 0;
    if (newcomer) note.joined = revision;
    if (note.id == ours_.id && newcomer) ours_.joined = revision;
    if (ours_.joined == 0) return;  // from before we came, so its writer has yet to show that it lives
    if (note.id != ours_.id) {
      if (note.processes == 1 || ours_.processes == 1) return;  // storage runs are nobody's partners
      if (newcomer) send("");
      if (ours_.running) return deliver(team, note);
      others_[note.id] = note;
    }
    if (!ours_.running) meet(team, note);
  }

  void meet(Team& team, const Note& note) {
    if (!note.running && note.processes != ours_.processes) {
      send("");
      fail(NIXL_ERR_MISMATCH,
           "this process expects {} processes in group {}, and another {}: give all the same flags",
           ours_.processes, inQuotes(group_), note.processes);
    }
    const auto place = std::ranges::find(note.roster, ours_.id);
    if (place != note.roster.end()) {
      ours_.roster = note.roster;
      ours_.running = true;
      return team.formed(static_cast<int>(place - note.roster.begin()));
    }
    // A run with a member missing is about to fail, and leaves the group to us.
    const auto lives = [&](uint64_t id) { return others_.contains(id); };
    if (!note.roster.empty() && (!note.running || std::ranges::all_of(note.roster, lives))) {
      fail(NIXL_ERR_NOT_ALLOWED,
           "this process is surplus: group {} already has its {}. For a second run, use another "
           "--benchmark_group",
           inQuotes(group_), note.processes);
    }
    if (ours_.roster.empty()) proposeIfEnough();
  }

  void proposeIfEnough() {
    std::map<int64_t, uint64_t> earlier;
    for (const auto& [id, other] : others_) {
      if (!other.running && other.joined < ours_.joined) earlier[other.joined] = id;
    }
    if (std::ssize(earlier) + 1 < ours_.processes) return;
    for (auto next = earlier.begin(); std::ssize(ours_.roster) + 1 < ours_.processes; ++next)
      ours_.roster.push_back(next->second);
    ours_.roster.push_back(ours_.id);
    send("");
  }

  void deliver(Team& team, const Note& note) {
    const auto place = std::ranges::find(ours_.roster, note.id);
    if (place == ours_.roster.end() || !note.running) return;
    if (note.roster != ours_.roster)
      fail(NIXL_ERR_NOT_ALLOWED, "this process is surplus: its peer has joined another");
    team.receive(static_cast<int>(place - ours_.roster.begin()), note.message);
  }

  const std::string group_ = text("benchmark_group");
  const std::string prefix_ = fmt::format("xferbench/{}/sluice/", keyPart(group_));
  const Instant began_ = Clock::now();
  const std::atomic<bool> neverStopping_{false};
  etcd::Client client_{readConfig(), neverStopping_};
  etcd::Lease lease_ = 0;
  bool broken_ = false;
  Instant wroteAt_;
  Note ours_{randomId(), 0, 0, false, {}, {}};
  std::map<uint64_t, Note> others_;  // the latest of each
};

}  // namespace

std::unique_ptr<Runtime> etcdRuntime(int processes) {
  return std::make_unique<EtcdRuntime>(processes);
}

}  // namespace nixlbench
