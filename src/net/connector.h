#pragma once

#include <list>
#include <memory>
#include <vector>

#include "net/endpoint.h"
#include "net/line.h"

namespace sluice {

// Looks a host up and dials all of its addresses at once. No call blocks, and each throws once it has failed.
class Connector {
 public:
  Connector(Reactor& reactor, Endpoint endpoint);
  Connector(const Connector&) = delete;
  Connector& operator=(const Connector&) = delete;
  ~Connector();

  // Null until the lookup is over.
  const std::vector<Ip>* addresses() const;
  // The first line to connect, which wakes the reactor, or null.
  std::unique_ptr<Line> advance();

 private:
  struct Lookup;

  Reactor& reactor_;
  const Endpoint endpoint_;
  std::shared_ptr<Lookup> lookup_;  // shared with a thread that may outlive us
  bool dialed_ = false;
  std::list<std::unique_ptr<Line>> attempts_;
  std::string failure_;
};

}  // namespace sluice
