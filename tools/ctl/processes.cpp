#include "tools/ctl/processes.hpp"

#include <dirent.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>

#include "src/base/numbers.hpp"
#include "src/base/process.hpp"
#include "src/base/text.hpp"

namespace madmux::ctl {
namespace {

constexpr size_t kNameBytesMax = 128;

struct CloseDirectory {
  void operator()(DIR* directory) const { ::closedir(directory); }
};
using Directory = std::unique_ptr<DIR, CloseDirectory>;

// QEMU parts options at a comma, and reads two commas as one that belongs to the value.
std::vector<std::string> split_qemu_options(std::string_view text) {
  std::vector<std::string> parts(1);
  for (size_t i = 0; i < text.size(); ++i) {
    const bool doubled = text.substr(i, 2) == ",,";
    if (text[i] == ',' && !doubled) {
      parts.emplace_back();
    } else {
      parts.back() += text[i];
    }
    if (doubled) ++i;
  }
  return parts;
}

// "-name web", or libvirt's "-name guest=web,debug-threads=on".
std::string guest_name_in(std::string_view value) {
  const auto parts = split_qemu_options(value);
  for (const std::string& part : parts) {
    if (part.starts_with("guest=")) return part.substr(part.find('=') + 1);
  }
  return parts.front().find('=') == std::string::npos ? parts.front() : "";
}

}  // namespace

std::vector<pid_t> other_processes() {
  std::vector<pid_t> pids;
  const Directory proc(::opendir("/proc"));
  while (const dirent* entry = proc ? ::readdir(proc.get()) : nullptr) {
    const auto pid = leading_number<pid_t>(entry->d_name);
    if (pid > 0 && pid != ::getpid()) pids.push_back(pid);
  }
  std::sort(pids.begin(), pids.end());
  return pids;
}

bool for_each_open_file(const std::function<void(pid_t, int, std::string_view)>& visit) {
  bool complete = ::access("/proc/1", F_OK) == 0;  // not with hidepid
  for (const pid_t pid : other_processes()) {
    const Directory files(::opendir((proc_directory_of(pid) + "/fd").c_str()));
    if (!files && errno != ENOENT && errno != ESRCH) complete = false;
    while (const dirent* entry = files ? ::readdir(files.get()) : nullptr) {
      std::array<char, 256> target;
      const ssize_t length = ::readlinkat(::dirfd(files.get()), entry->d_name, target.data(), target.size());
      if (length > 0)
        visit(pid, leading_number<int>(entry->d_name), {target.data(), static_cast<size_t>(length)});
      if (length < 0 && errno == EACCES) complete = false;
    }
  }
  return complete;
}

OpenSockets OpenSockets::scan() {
  OpenSockets found;
  found.is_complete = for_each_open_file([&](pid_t pid, int, std::string_view target) {
    constexpr std::string_view kPrefix = "socket:[";
    if (!target.starts_with(kPrefix)) return;
    std::vector<pid_t>& pids = found.holders[leading_number<ino_t>(target.substr(kPrefix.size()))];
    if (pids.empty() || pids.back() != pid) pids.push_back(pid);
  });
  return found;
}

ino_t namespace_of(const std::string& process, const char* kind) {
  struct stat status {};
  return ::stat(fmt::format("/proc/{}/ns/{}", process, kind).c_str(), &status) == 0 ? status.st_ino : 0;
}

pid_t process_of_thread(pid_t thread) {
  constexpr std::string_view kLabel = "\nTgid:\t";
  const std::string status = read_small_file(fmt::format("/proc/{}/status", thread)).value_or("");
  const size_t at = status.find(kLabel);
  return at == std::string::npos ? thread
                                 : leading_number<pid_t>(std::string_view(status).substr(at + kLabel.size()));
}

bool is_stopped(pid_t pid) {
  const std::string status = read_small_file(fmt::format("/proc/{}/stat", pid)).value_or("");
  const size_t name_end = status.rfind(')');
  return name_end != std::string::npos && status.compare(name_end, 3, ") T") == 0;
}

std::string vm_name_of(pid_t pid) {
  std::ifstream arguments(proc_directory_of(pid) + "/cmdline");
  std::string name;
  for (std::string argument; std::getline(arguments, argument, '\0');) {
    if ((argument != "-name" && argument != "--name") || !std::getline(arguments, argument, '\0')) continue;
    if (std::string given = guest_name_in(argument); !given.empty()) name = std::move(given);
  }
  return printable(name.substr(0, kNameBytesMax));
}

}  // namespace madmux::ctl
