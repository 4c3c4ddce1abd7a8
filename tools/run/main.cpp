// madmux-run: starts a program with the library that gives librdmacm hand-off, and the daemon's devices.

#include <getopt.h>
#include <madmux/madmux.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <stdexcept>
#include <string>

#include "client/preload/direct/choice.hpp"

namespace {

namespace direct = madmux::preload::direct;
namespace fs = std::filesystem;

// As env(1) has them, to keep them apart from the program's.
constexpr int kOwnFailure = 125, kCannotRun = 126, kNotFound = 127;

constexpr char kUsage[] = R"(Usage: madmux-run [OPTION...] PROGRAM [ARG...]
Runs a librdmacm program, unchanged, with hand-off. It uses the kernel's CM itself,
unless madmuxd is set to hold a device.

      --through-daemon   make it a client of madmuxd even if that holds no device
      --runtime-dir DIR  the daemon's; default: $MADMUX_RUNTIME_DIR or /run/madmux
  -d, --device DEVICE    of several daemons, the one that holds this device
      --instance NAME    of several daemons, the one with this name
  -h, --help
      --version
)";

void set_variable(const char* name, const std::string& value) {
  if (setenv(name, value.c_str(), 1) != 0) throw std::runtime_error(strerror(errno));
}

// The choice of daemon reaches the preload through the environment. Leaves optind at the program.
void parse_options(int argc, char** argv) {
  constexpr option kOptions[] = {
      {"runtime-dir", required_argument, nullptr, 'r'},
      {"device", required_argument, nullptr, 'd'},
      {"instance", required_argument, nullptr, 'i'},
      {"help", no_argument, nullptr, 'h'},
      {"version", no_argument, nullptr, 'v'},
      {"through-daemon", no_argument, nullptr, 't'},
      {},
  };
  std::string named_directory;
  for (int found = 0; (found = getopt_long(argc, argv, "+d:h", kOptions, nullptr)) != -1;) {
    switch (found) {
      case 't': set_variable("MADMUX_THROUGH_DAEMON", "1"); break;
      case 'r': set_variable("MADMUX_RUNTIME_DIR", named_directory = optarg); break;
      case 'd': set_variable("MADMUX_DEVICE", optarg); break;
      case 'i': set_variable("MADMUX_INSTANCE", optarg); break;
      case 'h': fputs(kUsage, stdout); exit(0);
      case 'v': printf("madmux-run %s\n", madmux_version()); exit(0);
      default: throw std::runtime_error("see madmux-run --help");
    }
  }
  if (optind == argc) throw std::runtime_error("name a program to run; see madmux-run --help");
  // A mistyped name must not send the program to the kernel's CM.
  if (!named_directory.empty() && access(named_directory.c_str(), F_OK) != 0 && errno == ENOENT) {
    throw std::runtime_error("cannot reach madmuxd in " + named_directory +
                             ": there is no such directory; start the daemon, or leave out --runtime-dir");
  }
}

// If the program will go through the daemon, this is the place to say why it cannot.
void choose_path() {
  const char* chosen = getenv("MADMUX_RUNTIME_DIR");
  const std::string directory = chosen && *chosen ? fs::absolute(chosen).string() : "/run/madmux";
  set_variable("MADMUX_RUNTIME_DIR", directory);  // The program may change its working directory.
  std::string holds_file;
  const int found = direct::is_daemon_asked_for() ? 0 : direct::find_holds_file(holds_file);
  if (found == ENOENT) return;
  // The programs that it starts go the same way, even in another root directory.
  set_variable("MADMUX_THROUGH_DAEMON", "1");
  madmux_context* context = nullptr;
  if (const int error = madmux_open(nullptr, &context)) {
    const char* cause = error == MADMUX_E_SYSTEM ? strerror(errno) : madmux_strerror(error);
    const std::string remedy =
        error == MADMUX_E_NO_DAEMON && found == 0 && !holds_file.empty()
            ? ". A daemon is set to hold a device; if that one has stopped for good, remove " + holds_file
            : "";
    throw std::runtime_error("cannot reach madmuxd in " + directory + ": " + cause + remedy);
  }
  madmux_close(context);
}

std::string find_preload() {
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  const auto in = [&](const char* directory) {
    return (here / directory / "libmadmux-preload.so").lexically_normal().string();
  };
  const std::string installed = in(MADMUX_PRELOAD_DIR), built = in("../../client/preload");
  for (const std::string& path : {installed, built}) {
    if (access(path.c_str(), R_OK) != 0) continue;
    if (path.find_first_of(" :") == std::string::npos) return path;
    throw std::runtime_error("LD_PRELOAD cannot name " + path +
                             "; move madmux to a path without space or colon");
  }
  throw std::runtime_error("cannot read " + installed + "; reinstall madmux");
}

// Ours goes last: a sanitizer's runtime has to be first.
void add_preload(const std::string& path) {
  const char* others = getenv("LD_PRELOAD");
  set_variable("LD_PRELOAD", others && *others ? others + (":" + path) : path);
  // The preload has this as a default, which a program's own defaults would replace.
  const char* options = getenv("ASAN_OPTIONS");
  set_variable("ASAN_OPTIONS",
               "verify_asan_link_order=0" + (options && *options ? ":" + std::string(options) : ""));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    parse_options(argc, argv);
    choose_path();
    add_preload(find_preload());
  } catch (const std::exception& failure) {
    fprintf(stderr, "madmux-run: %s\n", failure.what());
    return kOwnFailure;
  }
  execvp(argv[optind], argv + optind);
  const int error = errno;
  fprintf(stderr, "madmux-run: cannot run %s: %s\n", argv[optind], strerror(error));
  return error == ENOENT ? kNotFound : kCannotRun;
}
