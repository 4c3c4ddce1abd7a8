#pragma once

#include <sys/socket.h>

#include <string>

namespace differential {

struct Address {
  Address(const std::string& ip, int port);
  Address& in(int port_space);  // which an AF_IB address names too
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  sockaddr_storage storage{};
};

// The addresses of the command line, which the transcript shows by their roles.
struct Hosts {
  std::string own, own6, peer, peer6;
  bool is_native = false;  // own6 and peer6 are then GIDs, and every address is AF_IB
};
inline Hosts hosts;

// The lab gives these no host, a host that never answers, no route, and no RDMA device.
constexpr char kAbsent[] = "192.0.2.66", kSilent[] = "192.0.2.77", kUnrouted[] = "203.0.113.1",
               kWithoutDevice[] = "198.51.100.9";
constexpr int kTimeoutMs = 120'000;

[[gnu::format(printf, 1, 2)]] void say(const char* format, ...);
// Prints a call's result and errno.
void report(const char* call, long result);
#define TRY(call) report(#call, call)

// Returns when the other process has come as far.
void meet();
// The scenario restarts the daemon, if there is one, and then gives a line.
void await_restart();

void run_alone();
void run_descriptor();
void run_raw();
void run_multicast();
void run_subnet();
void run_service_records();  // on Linux 6.18 and rdma-core 60, or later
void run_habits();
void run_executed();  // what one of the habits executes
void run_paired(bool server);
void run_silent_peer();

}  // namespace differential
