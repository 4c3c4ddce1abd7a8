#pragma once

// Who owns an ID of the kernel's CM. An ID belongs to every process that has its event channel open, but the
// kernel names only the thread that created it. After a fork or a hand-off that is incomplete or wrong. /proc
// and kcmp(2) show who has which channel. Nothing shows which channel has which ID, so what follows from the
// evidence is kept apart from what is only possible.

#include <sys/types.h>

#include <map>
#include <set>
#include <string_view>
#include <vector>

namespace madmux::ctl {

struct EventChannels {
  std::vector<std::set<pid_t>> holders;  // of each open of /dev/infiniband/rdma_cm
  std::set<pid_t> with_preload;          // the holders that can export and import IDs
  std::set<pid_t> with_imported_listener;
  bool is_complete = true;  // no process was closed to us

  static EventChannels scan(const std::set<pid_t>& ignored);
};

struct OwnerEvidence {
  pid_t creator = 0, qp_process = 0;  // 0 if there is none, or it is not known
  bool is_listener = false;

  auto operator<=>(const OwnerEvidence&) const = default;
};

struct Ownership {
  std::set<pid_t> certain{}, possible{};
  std::string_view note{};  // why `certain` may be incomplete
};

Ownership infer_owners(const EventChannels& channels, const OwnerEvidence& evidence);

}  // namespace madmux::ctl
