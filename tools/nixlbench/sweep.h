#pragma once

#include "team.h"

namespace nixlbench {

// This process's part in all the points. Throws on any failure, its own or another's.
void runSweep(const Config& config, Team& team);

}  // namespace nixlbench
