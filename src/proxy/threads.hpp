#pragma once

// Each connection and listener has a thread. Registering memory, connecting on iWARP, a call to a daemon that
// restarts and even closing a hostile descriptor can all block, and so they hold up nobody else.

#include <memory>
#include <thread>
#include <utility>

#include "src/proxy/system.hpp"

namespace madmux::proxy {

// The process goes on for as long as a copy of this exists.
std::shared_ptr<void> keep_running();
void wait_until_idle();

// `work` reports its own failures to its owner, where there is one left to tell.
void start_thread(auto work) {
  std::thread([running = keep_running(), job = std::move(work)]() mutable {
    error_of(std::move(job));
  }).detach();
}

}  // namespace madmux::proxy
