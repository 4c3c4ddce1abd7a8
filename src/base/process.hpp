#pragma once

#include <optional>
#include <string>

#include "src/core/common/credentials.hpp"

namespace madmux {

ProcessId identify_process(pid_t pid);
inline bool is_running(const ProcessId& process) {
  return process.is_known() && identify_process(process.pid) == process;
}
std::optional<Credentials> credentials_of_peer(int socket);
std::string boot_id();
uint64_t random_word();

// Names the calling thread, and leaves signals to the main one.
void become_helper_thread(const char* name);

}  // namespace madmux
