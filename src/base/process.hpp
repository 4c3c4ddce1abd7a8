#pragma once

#include <optional>
#include <string>

#include "src/core/common/credentials.hpp"

namespace madmux {

// A process is alive until all of its threads have ended.
ProcessId identify_process(pid_t pid);
// Also true if descriptors or memory are too short to look: that must not cost anyone their connections.
bool is_running(const ProcessId& process);
// Where /proc shows its descriptors, namespaces and arguments: with another thread, once the first has ended.
std::string proc_directory_of(pid_t pid);
std::string command_of(pid_t pid);  // printable, and empty if there is no such process
std::optional<Credentials> credentials_of_peer(int socket);
std::optional<uid_t> user_of_process(pid_t pid);  // only if its real, effective and saved one are the same
// As for a socket of ours: the capability counts if it is over our namespaces. Root needs the answer too,
// since it may give up its rights later.
LowPorts low_ports_for(const Credentials& who, bool by_kernel_cm);
std::string boot_id();
uint64_t random_word();

// For systemd's variables, which are inherited and mean nothing to a process that it did not start itself.
bool names_this_process(const char* variable);

// Those that the main loop handles. At any other time, above all during the shutdown, one would kill the
// daemon.
void mask_signals(int how);
// Names the calling thread, and leaves signals to the main one.
void become_helper_thread(const char* name);

}  // namespace madmux
