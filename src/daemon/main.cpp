#include <sys/resource.h>

#include <csignal>
#include <cstdio>

#include "src/config/command_line.hpp"
#include "src/daemon/daemon.hpp"

namespace madmux {
namespace {

// Each client takes a descriptor.
void raise_descriptor_limit() {
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

// They are open only on the main thread, and only while its loop runs. At any other time, above all during
// the shutdown, one would kill the daemon.
void mask_signals(int how) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, number);
  ::pthread_sigmask(how, &signals, nullptr);
}

Result<> run(int argc, char** argv) {
  const auto loaded = load_settings(argc, argv);
  if (!loaded) return tl::unexpected(loaded.error());
  if (const auto* printout = std::get_if<Printout>(&*loaded)) {
    std::fputs(printout->text.c_str(), stdout);
    return {};
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // a file size limit is one more reason why saving can fail
  raise_descriptor_limit();
  mask_signals(SIG_BLOCK);
  Daemon daemon(std::get<Settings>(*loaded), [=] {
    return load_settings(argc, argv).map([](const auto& fresh) { return std::get<Settings>(fresh); });
  });
  return daemon.start().map([&] {
    mask_signals(SIG_UNBLOCK);
    daemon.run();
    mask_signals(SIG_BLOCK);
  });
}

}  // namespace
}  // namespace madmux

int main(int argc, char** argv) {
  madmux::Result<> result;
  try {
    result = madmux::run(argc, argv);
  } catch (const std::system_error& error) {
    result = madmux::fail("{}; check the limits on open files and threads", error.what());
  }
  if (!result) madmux::log_error("{}", result.error().message);
  madmux::flush_log();
  return result ? 0 : result.error().exit_status;
}
