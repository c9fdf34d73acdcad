#pragma once

#include <deque>
#include <optional>

#include "discovery/listener/conversation.h"
#include "discovery/retry.h"
#include "discovery/service.h"
#include "net/connector.h"

namespace sluice::listener {

// Takes an agent's requests to one listener, in order, and keeps trying while that is not up.
class Courier {
 public:
  struct Errand {
    Kind kind;
    std::string body;
    std::string fetchedName;
    bool whole = false;  // metadata that makes all before it needless
    Instant giveUpAt{};
  };

  Courier(Reactor& reactor, const Trust& trust, Subscriber& subscriber, Endpoint endpoint, Duration patience);

  void add(Errand errand);
  void dropFetchesOf(const std::string& name);
  Service::Status work();
  bool finished() const { return errands_.empty(); }

 private:
  bool connect();
  void converse();
  bool heed(const Message& reply);
  void onFailure(const Error& error);
  void pause(std::string_view cause);
  void hangUp();

  Reactor& reactor_;
  const Trust& trust_;
  Subscriber& subscriber_;
  const Endpoint endpoint_;
  const Duration patience_;
  Retry retry_;

  std::deque<Errand> errands_;
  std::optional<Connector> connector_;
  std::optional<Conversation> conversation_;
  bool paused_ = false;
  bool asked_ = false;  // the first errand awaits its reply
  std::optional<Instant> bareUntil_;
};

}  // namespace sluice::listener
