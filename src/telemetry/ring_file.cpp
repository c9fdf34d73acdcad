#include "telemetry/ring_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <bit>
#include <thread>

#include "base/clock.h"
#include "base/crypto.h"
#include "base/error.h"
#include "base/log.h"
#include "memory/fault_guard.h"

namespace sluice::telemetry {

struct RingLayout {
  uint64_t writePosition;
  uint64_t readPosition;
  uint32_t version;  // 0 while its writer starts
  uint32_t expectedVersion;
  uint64_t capacity;
  uint64_t mask;
};
static_assert(sizeof(RingLayout) == 40 && sizeof(Event) == 16);

namespace {

constexpr uint32_t kVersion = 4;

uint64_t bytesFor(uint64_t capacity) {
  return sizeof(RingLayout) + capacity * sizeof(Event);
}

// Nothing unless it is a regular file.
std::optional<uint64_t> sizeOf(const Fd& file) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return status.st_size;
}

std::optional<RingLayout> headerOf(const Fd& file) {
  RingLayout header{};
  return pread(file.get(), &header, sizeof header, 0) == sizeof header ? std::optional(header) : std::nullopt;
}

bool sized(const RingLayout& header) {
  return std::has_single_bit(header.capacity) && header.mask == header.capacity - 1;
}

// The name itself wherever that is a file's name.
std::string fileNameFor(const std::string& agent) {
  constexpr size_t kLongest = 230;
  const bool dots = agent == "." || agent == "..";
  std::string name;
  for (const unsigned char letter : agent)
    name += dots || letter == '/' || letter < ' ' ? fmt::format("%{:02X}", letter)
                                                  : std::string(1, static_cast<char>(letter));
  return name.size() <= kLongest ? name
                                 : fmt::format("{}-{:016x}", name.substr(0, kLongest), checksum(agent));
}

}  // namespace

RingMapping::RingMapping(const Fd& file, uint64_t slots, const std::string& path)
    : capacity(slots),
      header_(static_cast<RingLayout*>(
          mmap(nullptr, bytesFor(slots), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0))) {
  if (header_ == MAP_FAILED) failSystem(fmt::format("map {}", inQuotes(path)));
  // A forked child's mapping would keep the file locked.
  madvise(header_, bytesFor(slots), MADV_DONTFORK);
  installFaultHandler();
}

RingMapping::~RingMapping() {
  if (!birthplace_.inherited()) munmap(header_, bytesFor(capacity));
}

Event& RingMapping::slot(uint64_t position) const {
  return reinterpret_cast<Event*>(header_ + 1)[wrap(position)];
}

RingWriter::RingWriter(const std::string& folder, const std::string& agent, uint64_t capacity) {
  const std::string usual = folder + "/" + fileNameFor(agent);
  for (unsigned number = 1; !file_; ++number) {
    path_ = number == 1 ? usual : fmt::format("{}.{}", usual, number);
    Fd file = Fd::open(path_, O_RDWR | O_CREAT | O_NOFOLLOW, 0644);
    if (!file) failSystem(fmt::format("create the telemetry file {}", inQuotes(path_)));
    if (flock(file.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) file_ = std::move(file);
  }
  if (path_ != usual)
    log(Level::Warn, "a live agent writes {}, so this one's telemetry goes to {}", inQuotes(usual),
        inQuotes(path_));
  const auto old = headerOf(file_);
  if (sizeOf(file_) != 0 &&
      !(old && old->expectedVersion >= 1 && old->expectedVersion <= kVersion && sized(*old))) {
    fail(NIXL_ERR_BACKEND,
         "{} is not a telemetry file, and would be overwritten: choose another NIXL_TELEMETRY_DIR",
         inQuotes(path_));
  }
  // Emptied first, so that a reader of the last run finds nothing until all is ready.
  const auto bytes = static_cast<off_t>(bytesFor(capacity));
  const RingLayout starting{0, 0, 0, kVersion, capacity, capacity - 1};
  if (ftruncate(file_.get(), 0) != 0 || pwrite(file_.get(), &starting, sizeof starting, 0) < 0 ||
      (errno = posix_fallocate(file_.get(), 0, bytes)) != 0)
    failSystem(fmt::format("make room in {}", inQuotes(path_)));
  ring_ = std::make_unique<RingMapping>(file_, capacity, path_);
  std::atomic_ref(ring_->header().version).store(kVersion, std::memory_order_release);
}

uint64_t RingWriter::append(std::span<const Event> events, uint64_t lost, bool mayTell) {
  if (events.empty() && lost + untold_ == 0) return 0;
  size_t kept = 0;
  const bool whole = survives([&] {
    RingLayout& header = ring_->header();
    const uint64_t room =
        ring_->wrap(std::atomic_ref(header.readPosition).load(std::memory_order_acquire) - position_ - 1);
    const bool telling = mayTell && room > 0 && (lost + untold_ > 0 || events.size() > room);
    while (kept < events.size() && kept + events[kept].following < room - telling)
      kept += events[kept].following + 1;
    for (const Event& event : events.first(kept)) ring_->slot(position_++) = {event.type, 0, event.value};
    if (mayTell) untold_ += lost + events.size() - kept;
    if (telling) ring_->slot(position_++) = {kDropped, 0, std::exchange(untold_, 0)};
    std::atomic_ref(header.writePosition).store(ring_->wrap(position_), std::memory_order_release);
  });
  if (!whole) fail(NIXL_ERR_BACKEND, "{} was cut short", inQuotes(path_));
  return lost + events.size() - kept;
}

RingReader::RingReader(std::string path)
    : path_(std::move(path)), file_(Fd::open(path_, O_RDWR | O_NONBLOCK)) {
  if (!file_) failSystem(fmt::format("open {}, whose read position a reader must write", inQuotes(path_)));
  constexpr Duration kStartingTime = 200ms;
  for (const Instant deadline = Clock::now() + kStartingTime; !attach(); std::this_thread::sleep_for(10ms)) {
    if (Clock::now() > deadline) refuse("it has no header");
  }
}

void RingReader::refuse(std::string_view why) const {
  fail(NIXL_ERR_MISMATCH, "{} is not a telemetry ring: {}", inQuotes(path_), why);
}

// False while a writer may be starting. A later run may have another capacity.
bool RingReader::attach() {
  if (!sizeOf(file_)) refuse("it is not a regular file");
  const auto header = headerOf(file_);
  if (!header || header->version == 0) return false;
  if (header->version != kVersion)
    refuse(fmt::format("its version is {} and not {}", header->version, kVersion));
  const uint64_t capacity = header->capacity;
  if (!sized(*header)) refuse("its capacity and its mask disagree");
  const uint64_t size = sizeOf(file_).value_or(0);
  if (size < sizeof(RingLayout)) return false;
  if (capacity > (size - sizeof(RingLayout)) / sizeof(Event)) refuse("it is shorter than its capacity");
  if (header->writePosition >= capacity || header->readPosition >= capacity)
    refuse("a position lies outside it");
  if (!ring_ || ring_->capacity != capacity) ring_ = std::make_unique<RingMapping>(file_, capacity, path_);
  return true;
}

std::vector<Event> RingReader::take() {
  constexpr uint64_t kMostAtOnce = 1 << 24;
  std::vector<Event> events;
  uint64_t read = 0;
  uint64_t written = 0;
  const auto look = [&] {
    read = std::atomic_ref(ring_->header().readPosition).load(std::memory_order_relaxed);
    written = std::atomic_ref(ring_->header().writePosition).load(std::memory_order_acquire);
  };
  if (!attach() || !survives(look)) return events;
  events.resize(std::min(ring_->wrap(written - read), kMostAtOnce));
  if (events.empty() || !survives([&] {
        for (size_t i = 0; i < events.size(); ++i) events[i] = ring_->slot(read + i);
      })) {
    return {};
  }
  for (const Event& event : events) {
    if (event.type >= kEventTypes) refuse(fmt::format("it has an event of type {}", uint32_t{event.type}));
  }
  bool taken = false;  // not if a new run has begun meanwhile
  survives([&] {
    taken = std::atomic_ref(ring_->header().readPosition)
                .compare_exchange_strong(read, ring_->wrap(read + events.size()));
  });
  return taken ? events : std::vector<Event>();
}

}  // namespace sluice::telemetry
