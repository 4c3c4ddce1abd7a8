#include "tools/ctl/event_channels.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/kcmp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "src/base/process.hpp"
#include "src/base/text.hpp"
#include "tools/ctl/processes.hpp"

namespace madmux::ctl {
namespace {

struct OpenFile {
  pid_t pid;
  int fd;
  size_t channel;
};

bool has_preload(pid_t pid) {
  std::ifstream maps(proc_directory_of(pid) + "/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/libmadmux-preload.so") != std::string::npos) return true;
  }
  return false;
}

// The preload keeps a channel with O_APPEND beside each listener that it has imported.
bool marks_imported_listener(pid_t pid, int fd) {
  constexpr std::string_view kLabel = "flags:";
  const std::string info =
      read_small_file(fmt::format("{}/fdinfo/{}", proc_directory_of(pid), fd)).value_or("");
  const size_t at = info.find(kLabel);
  return at != std::string::npos && (std::strtoul(&info[at + kLabel.size()], nullptr, 8) & O_APPEND) != 0;
}

}  // namespace

EventChannels EventChannels::scan(const std::set<pid_t>& ignored) {
  enum { kSame, kBefore, kAfter };
  EventChannels found;
  std::vector<OpenFile> known;  // one for each channel, in the order that kcmp gives files
  bool compared_all = true;
  const bool saw_all = for_each_open_file([&](pid_t pid, int fd, std::string_view target) {
    if (target.find("/infiniband/rdma_cm") == std::string_view::npos || ignored.contains(pid)) return;
    if (marks_imported_listener(pid, fd)) return void(found.with_imported_listener.insert(pid));
    const auto compare = [&](const OpenFile& other) {
      const long order = ::syscall(SYS_kcmp, other.pid, pid, KCMP_FILE, other.fd, fd);
      compared_all = compared_all && order >= kSame && order <= kAfter;
      return order;
    };
    auto place =
        std::ranges::partition_point(known, [&](const OpenFile& one) { return compare(one) == kBefore; });
    if (place == known.end() || compare(*place) != kSame) {
      place = known.insert(place, {pid, fd, found.holders.size()});
      found.holders.emplace_back();
    }
    found.holders[place->channel].insert(pid);
  });
  found.is_complete = saw_all && compared_all;
  std::set<pid_t> all;
  for (const std::set<pid_t>& holders : found.holders) all.insert(holders.begin(), holders.end());
  std::ranges::copy_if(all, std::inserter(found.with_preload, found.with_preload.end()), has_preload);
  return found;
}

}  // namespace madmux::ctl
