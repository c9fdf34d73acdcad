#include "telemetry/snapshot.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "base/codec.h"
#include "base/limits.h"

namespace sluice::telemetry {
namespace {

constexpr Envelope kEnvelope{"SLUICETM", 1, "a telemetry snapshot"};
constexpr std::string_view kSuffix = ".sluice";
constexpr uint64_t kMostBytes = 64 * kMiB;

Snapshot decode(std::string_view bytes) {
  // What follows the snapshot is left of a longer one.
  Reader reader = kEnvelope.open(Reader(bytes, kEnvelope.what).getText());
  Snapshot made;
  for (std::string* text : {&made.agent, &made.host, &made.localRank}) *text = reader.getText();
  made.id = reader.get<uint64_t>();
  for (uint32_t* number : {&made.pid, &made.number, &made.exported}) *number = reader.get<uint32_t>();
  made.takenAt = reader.get<int64_t>();
  made.totals = reader.get<Totals>();
  made.bounds.resize(reader.getCount(sizeof(double)));
  for (double& bound : made.bounds) bound = std::bit_cast<double>(reader.get<uint64_t>());
  for (auto* counts : {&made.xferTimes, &made.postTimes}) {
    while (counts->size() <= made.bounds.size()) counts->push_back(reader.get<uint64_t>());
  }
  for (Snapshot::Traffics* list : {&made.paths, &made.peers}) {
    list->resize(reader.getCount(sizeof(Traffic)));
    for (auto& [name, traffic] : *list) {
      name = reader.getText();
      traffic = reader.get<Traffic>();
    }
  }
  return made;
}

}  // namespace

std::string Snapshot::encode() const {
  Writer writer;
  for (const std::string* text : {&agent, &host, &localRank}) writer.putText(*text);
  writer.put(id);
  for (const uint32_t each : {pid, number, exported}) writer.put(each);
  writer.put(takenAt);
  writer.put(totals);
  writer.put<uint64_t>(bounds.size());
  for (const double bound : bounds) writer.put(std::bit_cast<uint64_t>(bound));
  for (const auto* counts : {&xferTimes, &postTimes}) {
    for (const uint64_t count : *counts) writer.put(count);
  }
  for (const Traffics* list : {&paths, &peers}) {
    writer.put<uint64_t>(list->size());
    for (const auto& [name, traffic] : *list) {
      writer.putText(name);
      writer.put(traffic);
    }
  }
  Writer framed;
  framed.putText(kEnvelope.seal(writer.bytes()));
  return framed.bytes();
}

std::optional<Snapshot> Snapshot::read(const Fd& file) {
  constexpr int kAttempts = 5;
  for (int attempt = 0; attempt < kAttempts; ++attempt, std::this_thread::sleep_for(1ms)) {
    struct stat status {};
    if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) break;
    std::string bytes(std::min<uint64_t>(status.st_size, kMostBytes), '\0');
    bytes.resize(std::max<ssize_t>(pread(file.get(), bytes.data(), bytes.size(), 0), 0));
    try {
      return decode(bytes);
    } catch (const Error&) {  // it may just be being written
    }
  }
  return std::nullopt;
}

Board Board::nameless() {
  Fd file = Fd::from([] { return memfd_create(kBoardName, MFD_CLOEXEC); });
  if (!file) failSystem("create a memory file for telemetry");
  return Board(std::move(file));
}

Board Board::in(const std::string& folder, uint64_t id) {
  const std::string path = fmt::format("{}/{:016x}{}", folder, id, kSuffix);
  Fd file = Fd::open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
  if (!file || flock(file.get(), LOCK_EX) != 0)
    failSystem(fmt::format("create a file in NIXL_TELEMETRY_MULTIPROC_DIR {}", inQuotes(folder)));
  return Board(std::move(file));
}

std::vector<Snapshot> Board::readAll(const std::string& folder, Seconds staleAfter) {
  std::vector<Snapshot> all;
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry(folder, ignored), end; entry != end;
       entry.increment(ignored)) {
    if (entry->path().extension() != kSuffix) continue;
    const Fd file = Fd::open(entry->path(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    auto snapshot = file ? Snapshot::read(file) : std::nullopt;
    if (!snapshot) continue;
    const Seconds age = std::filesystem::file_time_type::clock::now() - entry->last_write_time(ignored);
    if (age > staleAfter && flock(file.get(), LOCK_SH | LOCK_NB) == 0) {
      unlink(entry->path().c_str());
    } else {
      all.push_back(std::move(*snapshot));
    }
  }
  return all;
}

bool PortClaim::heldByAny() const {
  const Fd probe = Fd::open(folder_, O_RDONLY | O_DIRECTORY);
  return flock(probe.get(), LOCK_EX | LOCK_NB) != 0;
}

void PortClaim::hold() {
  if (held_) return;
  held_ = Fd::open(folder_, O_RDONLY | O_DIRECTORY);
  flock(held_.get(), LOCK_SH);
}

void Board::post(std::string_view encoded) const {
  errno = ENOSPC;  // what a short write means
  if (pwrite(file_.get(), encoded.data(), encoded.size(), 0) != static_cast<ssize_t>(encoded.size()))
    failSystem("write a telemetry snapshot");
}

}  // namespace sluice::telemetry
