#pragma once

#include <memory>

#include "nixl_descriptors.h"

namespace sluice::python {

// A descriptor list as Python holds it. A call that drops the GIL keeps a snapshot, which another thread's
// changes leave alone.
template <class Desc>
class SharedList {
 public:
  using List = nixlDescList<Desc>;

  explicit SharedList(List list) : list_(std::make_shared<List>(std::move(list))) {}

  const List* operator->() const { return list_.get(); }
  std::shared_ptr<const List> snapshot() const { return list_; }
  List& edit() {
    if (list_.use_count() > 1) list_ = std::make_shared<List>(*list_);
    return *list_;
  }

 private:
  std::shared_ptr<List> list_;
};

using XferList = SharedList<nixlBasicDesc>;
using RegList = SharedList<nixlBlobDesc>;
using RemoteList = SharedList<nixlRemoteDesc>;

}  // namespace sluice::python
