// madmux-sim-app: the application on the subject's side. It needs only librdmacm and TCP.

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <atomic>
#include <cstdio>
#include <system_error>
#include <thread>

#include "tools/sim/app/session.hpp"

namespace madmux::app {
namespace {

constexpr const char* kUsage = R"(Usage: madmux-sim-app ADDRESS PORT [CONTROL-ADDRESS]
Makes the librdmacm calls that madmux-sim asks for, on ADDRESS, and reports the events.

It takes its orders on that TCP port of CONTROL-ADDRESS, or else of ADDRESS, from anybody:
run it on a test network only. See madmux-sim-app(1).
)";

constexpr int kSessionsMax = 128;

void complain(const char* text) { std::fprintf(stderr, "madmux-sim-app: %s\n", text); }

UniqueFd listen_at(const std::string& host, const std::string& port) {
  const sockaddr_storage address = parse_address(host, port);
  UniqueFd listener(::socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (!listener || ::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
      ::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(listener.get(), kSessionsMax) != 0) {
    throw std::system_error(
        errno, std::generic_category(),
        "give a free port and an address of this host; cannot listen on " + host + " port " + port);
  }
  return listener;
}

[[noreturn]] void serve(const std::string& address, const std::string& port, const std::string& control) {
  parse_address(address, port);
  rdma_event_channel* probe = rdma_create_event_channel();
  if (!probe) {
    throw std::system_error(errno, std::generic_category(),
                            "load rdma_ucm, or start this under madmux-run; cannot reach the RDMA CM");
  }
  rdma_destroy_event_channel(probe);
  const UniqueFd listener = listen_at(control, port);
  std::puts("listening");
  std::fflush(stdout);
  static std::atomic<int> sessions;
  for (;;) {
    UniqueFd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket && errno != EINTR && errno != ECONNABORTED)
      throw std::system_error(errno, std::generic_category(), "accept");
    if (socket && sessions >= kSessionsMax) complain("too many scripts at once; lower --jobs");
    if (!socket || sessions >= kSessionsMax) continue;
    ++sessions;
    std::thread([socket = std::move(socket), address]() mutable {
      try {
        Session(std::move(socket), address).run();
      } catch (const std::exception& error) {
        complain(error.what());
      }
      --sessions;
    }).detach();
  }
}

}  // namespace
}  // namespace madmux::app

int main(int argc, char** argv) {
  using namespace madmux::app;
  const std::string first = argc > 1 ? argv[1] : "";
  if (first == "-V" || first == "--version") return std::puts("madmux-sim-app " MADMUX_VERSION) < 0;
  if (first == "-h" || first == "--help") return std::fputs(kUsage, stdout) < 0;
  if (argc != 3 && argc != 4) return std::fputs(kUsage, stderr), 2;
  try {
    serve(first, argv[2], argv[argc == 4 ? 3 : 1]);
  } catch (const std::exception& error) {
    complain(error.what());
    return 1;
  }
}
