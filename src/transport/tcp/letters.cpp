#include "transport/tcp/letters.h"

#include <algorithm>

#include "transport/outcomes.h"

namespace sluice::tcp {

void Letters::add(std::string_view message, std::shared_ptr<Transfer> waiter) {
  if (waiter) waiter->awaits.store(Transfer::Awaits::Peer, std::memory_order_relaxed);
  letters_.push_back({std::string(message), std::move(waiter)});
  bytes_ += Inbox::costOf(message);
}

std::deque<Letters::Letter>::iterator Letters::erase(const std::deque<Letter>::iterator& letter,
                                                     const Outcome& why) {
  if (static_cast<size_t>(letter - letters_.begin()) == written_) offset_ = 0;
  bytes_ -= Inbox::costOf(letter->message);
  endings_.add(std::move(letter->waiter), why);
  return letters_.erase(letter);
}

void Letters::withdraw(const Transfer& waiter) {
  const auto letter = std::find_if(letters_.begin() + written_, letters_.end(),
                                   [&](const Letter& each) { return each.waiter.get() == &waiter; });
  if (letter != letters_.end()) erase(letter, canceled());
}

void Letters::failWaiters(const Outcome& why) {
  for (auto letter = letters_.begin(); letter != letters_.end();)
    letter = letter->waiter ? erase(letter, why) : std::next(letter);
}

std::optional<Letters::Part> Letters::nextPart(uint64_t written) {
  if (written_ == letters_.size()) return std::nullopt;
  Letter& letter = letters_[written_];
  const Part part{
      {firstNumber_ + written_, static_cast<uint32_t>(offset_), static_cast<uint32_t>(letter.message.size())},
      std::string_view(letter.message).substr(offset_, kControlPortion)};
  offset_ += part.bytes.size();
  if (offset_ < letter.message.size()) return part;
  ++written_;
  offset_ = 0;
  letter.endsAt = written + sizeof(FrameHead) + sizeof(MailHead) + part.bytes.size();
  // It can no longer be stopped, so its request must not fail as stalled. The link's time-out bounds the
  // wait.
  if (letter.waiter) letter.waiter->awaits.store(Transfer::Awaits::Us, std::memory_order_relaxed);
  return part;
}

void Letters::noteSent(uint64_t total) {
  for (; left_ < written_ && letters_[left_].endsAt <= total; ++left_)
    endings_.add(std::move(letters_[left_].waiter), {});
}

void Letters::noteDelivered(uint64_t count) {
  for (; firstNumber_ < count && left_ > 0; ++firstNumber_, --left_, --written_) {
    bytes_ -= Inbox::costOf(letters_.front().message);
    letters_.pop_front();
  }
}

void Letters::rewind() {
  for (; left_ < written_; ++left_) {
    if (const auto& waiter = letters_[left_].waiter)
      waiter->awaits.store(Transfer::Awaits::Peer, std::memory_order_relaxed);
  }
  left_ = written_ = offset_ = 0;
}

}  // namespace sluice::tcp
