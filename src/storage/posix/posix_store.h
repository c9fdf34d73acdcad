#pragma once

#include "storage/store.h"

namespace sluice::storage::posix {

nixl_b_params_t defaultParams();
Store* createStore(const Context& context);

}  // namespace sluice::storage::posix
