// madmux-proxy: owns the QPs behind <madmux/socket.h>. libmadmux or systemd starts it.

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <syslog.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "src/proxy/handshakes.hpp"
#include "src/proxy/threads.hpp"

namespace madmux::proxy {
namespace {

constexpr size_t kThreadStackBytes = 512 * 1024;

constexpr char kUsage[] = R"(Usage: madmux-proxy [--detach]
Owns the QPs behind RDMA sockets. libmadmux starts it, or madmux-proxy@USER.socket does,
with a SOCK_SEQPACKET socket as descriptor 3. See madmux-proxy(8).
)";

// Keeps nothing of the server that started it: no descriptor, directory, terminal or signal mask. It has to
// fork now, since a device cannot be used by a child of the process that opened it.
void detach() {
  ::closefrom(kControlFd + 1);
  if (const char* directory = std::getenv("MADMUX_RUNTIME_DIR"); directory && *directory)
    ::setenv("MADMUX_RUNTIME_DIR", std::filesystem::absolute(directory).c_str(), 1);
  check_errno(::daemon(0, 0) == 0);
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

void prepare_process() {
  std::signal(SIGPIPE, SIG_IGN);
  ::openlog("madmux-proxy", LOG_PID | LOG_NDELAY, LOG_DAEMON);
  // Only RLIMIT_MEMLOCK is left as it was given, because it is the operator's bound on memory.
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kThreadStackBytes);
  ::pthread_setattr_default_np(&attributes);
  ::pthread_attr_destroy(&attributes);
}

[[noreturn]] void serve_servers(int listener) {
  for (pollfd callers{listener, POLLIN, 0};;) {
    const int error = error_of([&] {
      wait_for({&callers, 1});
      UniqueFd control(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
      check_errno(static_cast<bool>(control));
      start_thread([control = std::move(control)]() mutable { serve_control(std::move(control)); });
    });
    if (error != 0) ::sleep(1);  // A shortage must neither end the connections nor keep a processor busy.
  }
}

int run(std::string_view option) {
  int listens = 0;
  socklen_t size = sizeof listens;
  if ((!option.empty() && option != "--detach") ||
      ::getsockopt(kControlFd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0) {
    std::fputs(kUsage, option == "--help" ? stdout : stderr);
    return option == "--help" ? 0 : 2;
  }
  if (!option.empty()) detach();
  prepare_process();
  if (listens) serve_servers(kControlFd);
  error_of([] { serve_control(UniqueFd(kControlFd)); });
  wait_until_idle();
  return 0;
}

}  // namespace
}  // namespace madmux::proxy

int main(int argc, char** argv) {
  try {
    return madmux::proxy::run(argc > 1 ? argv[1] : "");
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "madmux-proxy: cannot start: %s\n", failure.what());
    return 1;
  }
}
