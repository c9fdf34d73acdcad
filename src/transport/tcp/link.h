// One end of an epoch's streams: what the initiator's and the responder's have in common.
//
// All state changes happen in a turn, under the lock, and so does all work on the control stream. When a turn
// ends it sends what is pending, and then, unlocked, finishes transfers. Bulk streams are served between
// turns, each by one thread at a time.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/codec.h"
#include "transport/endings.h"
#include "transport/tcp/switchboard.h"

namespace sluice::tcp {

class Link : public std::enable_shared_from_this<Link> {
 public:
  virtual ~Link() = default;

  void adopt(Role role, TcpSocket socket) {
    turn([&] { addStream(role, std::move(socket)); });
  }

 protected:
  explicit Link(Switchboard& board) : board_(board), host_(board.host) {}

  template <class Change>
  void turn(Change change) {
    std::unique_lock lock(mutex_);
    try {
      change();
      sendControl();
    } catch (const std::exception& failure) {
      breakDown(failure);
    }
    if (endings_.empty()) return;
    const Endings endings = std::exchange(endings_, {});
    lock.unlock();
    endings.finishAll();
  }

  // Everything below is for use in a turn.

  virtual void onFrame(FrameType type, Reader& payload) = 0;
  // The job that Data with this id is for. Null if it has ended; nothing if it has yet to be announced.
  virtual std::optional<std::shared_ptr<Job>> receiver(uint64_t id) = 0;
  // A chunk of the job was copied, or it was stopped.
  virtual void settle(Job& job) = 0;
  // Writes one more frame of its own, if it has one, and says whether it did.
  virtual bool writeMore() { return false; }
  // The kernel has taken the control stream's bytes up to this count.
  virtual void onSent(uint64_t /*total*/) {}
  // A bulk stream to this address has broken. False to drop the others too.
  virtual bool goesOnWithout(const Ip& peer) = 0;
  // The streams are gone, and no more of their bytes can land.
  virtual void onDropped() = 0;

  void addStream(Role role, TcpSocket socket);
  bool hasStreams() const { return control_ && !bulk_.empty(); }
  const TcpSocket* controlSocket() const { return control_ ? &control_->socket : nullptr; }
  bool controlFlushed() const { return outbox_.empty() && control_->socket.allAcknowledged(); }
  void setWatchful(bool watchful) const;
  // Takes in what has arrived on the control stream.
  void drainControl();
  // Resets them, or with `gently` lets what was sent arrive.
  void dropStreams(bool gently = false);

  void acknowledgeLater() const { board_.acknowledgeLater({control_, &control_->socket}); }
  void write(FrameType type, std::string_view head, std::string_view body = {});
  uint64_t controlWritten() const { return controlSent_ + outbox_.size(); }
  void sendData(const std::shared_ptr<Job>& job);
  // Lets streams go on that met Data ahead of its request.
  void resumeStreams();
  // Waits for chunks that other threads are storing. None can begin during the turn.
  void awaitLandings() const;
  uint64_t bytesHeard() const { return bytesHeard_; }
  void trim();

  Switchboard& board_;
  const Host& host_;
  std::string peerName_;
  Endings endings_;

 private:
  struct Stream {
    Stream(Switchboard& board, TcpSocket connected)
        : socket(std::move(connected)),
          reader(board.buffers),
          parcel(board.buffers, board.pipes, board.maySplice) {}

    TcpSocket socket;
    const Ip peer = socket.peerIp();
    std::atomic<bool> taken{false};  // by the thread that may use the next two
    FrameReader reader;
    Parcel parcel;

    Reactor::Interest interest = Reactor::kReadable;
    bool sending = false;
    enum class Front { None, Early, Due } front = Front::None;  // a frame that came ahead of its request
    bool dropped = false;
  };
  struct Landing {
    std::shared_ptr<Job> job;  // null if the bytes are not wanted
    Chunk chunk;
    Cursor end;
    const std::byte* bytes;
  };

  void dropStream(Stream& stream, Reactor& reactor, bool gently);
  size_t readControl();
  void sendControl();
  bool writeSmallData();
  void serveBulk(Stream& stream);
  void receiveBulk(Stream& stream);
  void sendBulk(Stream& stream);
  std::optional<Landing> admit(const Frame& frame);
  std::optional<Landing> beginLanding(Stream& stream, const Frame& frame);
  void commit(const Stream& stream, const Landing& landing, const Outcome& outcome);
  void summonFor(uint64_t bytesLeft) const;
  void updateInterest(Stream& stream);
  void breakDown(const std::exception& failure);

  Mutex mutex_;
  std::shared_ptr<Stream> control_;
  std::vector<std::shared_ptr<Stream>> bulk_;
  std::string outbox_;
  uint64_t controlSent_ = 0;
  bool outboxStuck_ = false;
  JobQueue<Job> smallJobs_;
  JobQueue<Job> largeJobs_;
  std::atomic<int> landings_{0};
  std::atomic<uint64_t> bytesHeard_{0};
};

}  // namespace sluice::tcp
