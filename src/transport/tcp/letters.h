#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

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
  // The caller must send it, or else call rewind().
  std::optional<Part> nextPart();
  void noteFlushed();
  void noteDelivered(uint64_t count);
  void rewind();
  // Ends the waiters of those that never left, and forgets these.
  void failWaiters(const Outcome& why);

  uint64_t bytes() const { return bytes_; }
  bool empty() const { return letters_.empty(); }
  bool allSent() const { return sent_ == letters_.size(); }

 private:
  struct Letter {
    std::string message;
    std::shared_ptr<Transfer> waiter;  // null once the letter can no longer be stopped
  };
  std::deque<Letter>::iterator erase(const std::deque<Letter>::iterator& letter, const Outcome& why);

  Endings& endings_;
  std::deque<Letter> letters_;
  uint64_t firstNumber_ = 0;
  size_t sent_ = 0;    // whole letters, in this epoch
  size_t offset_ = 0;  // in the next
  uint64_t bytes_ = 0;
  std::vector<std::shared_ptr<Transfer>> leaving_;
};

}  // namespace sluice::tcp
