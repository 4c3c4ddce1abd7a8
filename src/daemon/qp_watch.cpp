#include "src/daemon/qp_watch.hpp"

#include "src/base/process.hpp"

namespace madmux {
namespace {
constexpr size_t kQpsPerTick = 4096;
}  // namespace

void QpWatch::tick() {
  worker_.mailbox().post([this] {
    std::vector<Qp> qps = next_qps();
    if (qps.empty()) return;
    main_.post([this, due = std::move(qps)] {
      worker_.mailbox().post([this, lost = find_lost(due)] {
        for (const cm::Id id : lost) {
          if (const cm::Endpoint* end = find_open(id)) core_.end_connection(*end, monotonic_now());
        }
      });
    });
  });
}

const cm::Endpoint* QpWatch::find_open(cm::Id id) const {
  const cm::Endpoint* end = core_.programs().ids.find(id);
  return end && core_.programs().state_of(id) <= cm::State::Established ? end : nullptr;
}

std::vector<QpWatch::Qp> QpWatch::next_qps() {
  const std::set<cm::Id>& all = core_.programs().ids.apart_from_qp();
  std::vector<Qp> qps;
  for (size_t left = std::min(all.size(), kQpsPerTick); left > 0; --left) {
    const auto next = all.upper_bound(last_seen_);
    const cm::Endpoint* end = find_open(last_seen_ = next == all.end() ? *all.begin() : *next);
    if (!end) continue;
    const PortInfo& port = core_.router().port(end->port);
    qps.push_back({end->id, end->qp_process, port.simulated ? "" : port.device, port.number,
                   core_.programs().query(*end).qp_num});
  }
  return qps;
}

// Where the kernel cannot be asked, the next tick tries again.
std::vector<cm::Id> QpWatch::find_lost(const std::vector<Qp>& qps) {
  using kernel::RdmaNetlink;
  std::map<ProcessId, bool> runs;
  std::vector<const Qp*> unsure;
  std::vector<cm::Id> lost;
  for (const Qp& qp : qps) {
    if (!runs.contains(qp.giver)) runs[qp.giver] = is_running(qp.giver);
    if (!runs.at(qp.giver)) qp.device.empty() ? lost.push_back(qp.id) : unsure.push_back(&qp);
  }
  if (unsure.empty()) return lost;
  auto netlink = RdmaNetlink::open();
  const auto devices = netlink.and_then([](RdmaNetlink& opened) { return opened.device_indexes(); });
  for (const Qp* qp : unsure) {
    if (devices && devices->contains(qp->device) &&
        netlink->owner_of(devices->at(qp->device), qp->port, qp->number).kind ==
            RdmaNetlink::QpOwner::Kind::NoSuchQp)
      lost.push_back(qp->id);
  }
  return lost;
}

}  // namespace madmux
