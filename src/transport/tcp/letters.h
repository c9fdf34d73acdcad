#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "transport/endings.h"
#include "transport/tcp/wire.h"

namespace sluice::tcp {

// A session's outgoing notifications. Each is kept until its receipt comes, and sent again in a new epoch.
class Letters {
 public:
  struct Part {
    MailHead head;
    std::string_view bytes;
  };

  // Waiters go to `endings` when their letter is with the kernel.
  explicit Letters(Endings& endings) : endings_(endings) {}

  void add(std::string_view message, std::shared_ptr<Transfer> waiter);
  // Takes back the letter that this transfer waits for, if it can still be stopped.
  void withdraw(const Transfer& waiter);
  // The caller must write it, which takes the control stream from `written` bytes on, or else call rewind().
  std::optional<Part> nextPart(uint64_t written);
  void noteSent(uint64_t total);
  void noteDelivered(uint64_t count);
  void rewind();
  // After that: ends the waiters of those that never left, and forgets these.
  void failWaiters(const Outcome& why);

  uint64_t bytes() const { return bytes_; }
  bool empty() const { return letters_.empty(); }
  bool allLeft() const { return left_ == letters_.size(); }

 private:
  struct Letter {
    std::string message;
    std::shared_ptr<Transfer> waiter;  // null once the letter has left
    uint64_t endsAt = 0;               // in the control stream
  };
  std::deque<Letter>::iterator erase(const std::deque<Letter>::iterator& letter, const Outcome& why);

  Endings& endings_;
  std::deque<Letter> letters_;
  uint64_t firstNumber_ = 0;
  // Of this epoch:
  size_t left_ = 0;     // letters that the kernel has taken
  size_t written_ = 0;  // whole letters, those too
  size_t offset_ = 0;   // in the next
  uint64_t bytes_ = 0;
};

}  // namespace sluice::tcp
