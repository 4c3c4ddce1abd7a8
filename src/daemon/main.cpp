#include <fcntl.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>

#include "src/base/process.hpp"
#include "src/base/text.hpp"
#include "src/config/last_good.hpp"
#include "src/daemon/daemon.hpp"

namespace madmux {
namespace {

// Or a socket or the state file would get the number of a closed one, and with it the log.
void occupy_standard_descriptors() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
}

// Each client takes a descriptor.
void raise_descriptor_limit() {
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

// No mistake, since the file may be for another host, or the device may come later.
void note_unmatched_ports(const Settings& settings) {
  const auto present = ports_of_host(settings);
  if (!present) return;
  for (const PortName& entry : choose_ports(settings, *present).unmatched)
    fmt::print("note: {}\n", printable(explain_unmatched(entry, *present)));
}

Result<> run(int argc, char** argv) {
  occupy_standard_descriptors();
  const auto loaded = load_settings_or_last_good(argc, argv);
  if (!loaded) return tl::unexpected(loaded.error());
  if (const auto* printout = std::get_if<Printout>(&*loaded)) {
    std::fputs(printout->text.c_str(), stdout);
    if (printout->checked) note_unmatched_ports(*printout->checked);
    return {};
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // a file size limit is one more reason why saving can fail
  raise_descriptor_limit();
  prepare_for_memory_limits();
  mask_signals(SIG_BLOCK);
  Daemon daemon(std::get<Settings>(*loaded), [=] {
    return load_settings(argc, argv).map([](const auto& fresh) { return std::get<Settings>(fresh); });
  });
  return daemon.start().map([&] {
    keep_as_last_good(std::get<Settings>(*loaded));
    mask_signals(SIG_UNBLOCK);
    daemon.run();
    mask_signals(SIG_BLOCK);
  });
}

}  // namespace
}  // namespace madmux

int main(int argc, char** argv) {
  if (argc == 1 && argv[0] == std::string_view(madmux::kKeeperName)) return madmux::run_keeper();
  madmux::Result<> result;
  try {
    result = madmux::run(argc, argv);
  } catch (const std::system_error& error) {
    result = madmux::fail("{}; check the limits on open files and threads", error.what());
  } catch (const std::bad_alloc&) {
    result = madmux::fail("out of memory; raise the limit on it. The saved state is kept");
  }
  if (!result) madmux::log_error("{}", result.error().message);
  madmux::flush_log();
  return result ? 0 : result.error().exit_status;
}
