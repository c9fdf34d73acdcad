#pragma once

#include <functional>
#include <thread>

namespace sluice {

// Starts a thread that takes no signals, which are the application's.
std::thread startThread(const char* name, std::function<void()> body);

}  // namespace sluice
