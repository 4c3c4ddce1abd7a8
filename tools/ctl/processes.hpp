#pragma once

// What /proc says about other processes.

#include <sys/types.h>

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "src/base/process.hpp"

namespace madmux::ctl {

std::vector<pid_t> other_processes();  // ascending
// Gives the target of each descriptor, as "socket:[123]" or a path. False if some process was closed to us.
bool for_each_open_file(const std::function<void(pid_t, int fd, std::string_view)>& visit);
ino_t namespace_of(const std::string& process, const char* kind);  // `process` is a pid or "self"; 0: unknown

pid_t process_of_thread(pid_t thread);  // the thread itself if /proc does not show it
struct OpenSockets {
  std::unordered_map<ino_t, std::vector<pid_t>> holders;  // ascending
  bool is_complete = false;                               // no process was closed to us

  static OpenSockets scan();
};

bool is_stopped(pid_t pid);  // by a signal

// Printable, and empty if there is none.
std::string vm_name_of(pid_t pid);  // from QEMU's -name

}  // namespace madmux::ctl
