#include "tools/ctl/kernel_ids.hpp"

#include <set>

#include "src/control/filter.hpp"
#include "src/fabric/sysfs.hpp"
#include "src/kernel_cm/rdma_netlink.hpp"
#include "tools/ctl/clients.hpp"
#include "tools/ctl/event_channels.hpp"
#include "tools/ctl/kernel_rows.hpp"
#include "tools/ctl/processes.hpp"
#include "tools/ctl/socket_holders.hpp"

namespace madmux::ctl {
namespace {

Result<std::vector<DeviceResources>> read_devices(bool with_qps) {
  auto netlink = kernel::RdmaNetlink::open();
  const auto indexes = netlink.and_then(&kernel::RdmaNetlink::device_indexes);
  if (!indexes) return tl::unexpected(indexes.error());
  std::vector<DeviceResources> devices;
  for (const auto& [name, index] : *indexes) {
    auto ids = netlink->cm_ids(index);
    auto qps = with_qps && ids && !ids->empty() ? netlink->qps(index) : std::vector<kernel::QpResource>{};
    if (!ids || !qps) {
      if (rdma_device_is_gone(name)) continue;
      return fail("cannot list the kernel's CM IDs on {}: {}; compare 'rdma resource show cm_id'", name,
                  (ids ? qps.error() : ids.error()).message);
    }
    devices.push_back({name, std::move(*ids), std::move(*qps)});
  }
  return devices;
}

// The kernel names the thread that created an ID, so after a restart a daemon's IDs have no creator. Those
// are recognised by what the daemon itself lists.
class DaemonsIds {
 public:
  DaemonsIds(std::string_view command, const Daemons& daemons) : command_(command), daemons_(daemons) {
    for (const RunningDaemon& daemon : daemons.answering) {
      if (daemon.status.number("pid_namespace") == namespace_of("self", "pid"))
        pids_.insert(static_cast<pid_t>(daemon.status.number("pid")));
    }
  }

  const std::set<pid_t>& pids() const { return pids_; }

  bool has(const KernelRow& row, pid_t creator) {
    if (!row.id.creator.module.empty()) return false;
    if (pids_.contains(creator)) return true;
    if (creator != 0 && command_of(creator) != "madmuxd") return false;
    if (!keys_) ask();
    if (command_ == "listeners") {
      const std::string service = describe_service(row.local_service());
      if (row.id.local.is_wildcard()) return keys_->contains(service);
      return keys_->contains(service + " " + row.id.local.gid.to_string());
    }
    return std::ranges::any_of(std::array{row.local_service(), row.remote_service()}, [&](uint64_t service) {
      const auto found =
          keys_->find(connection_key(row.id.local.gid.to_string(), row.id.remote.gid.to_string(),
                                     describe_service(service), row.id.qp_number));
      return found != keys_->end() && (keys_->erase(found), true);
    });
  }

 private:
  static std::string connection_key(const std::string& local, const std::string& remote,
                                    const std::string& service, uint64_t qp_number) {
    return fmt::format("{} {} {} {}", local, remote, service, qp_number);
  }

  void ask() {
    keys_.emplace();
    const auto add = [&](const Record& row) {
      if (row.text("backend") == "madmux") return;
      const std::string service = row.text("service"), local = row.text("local_gid");
      if (command_ == "listeners") return keys_->insert({service, service + " " + local});
      keys_->insert(connection_key(local, row.text("remote_gid"), service, row.number("local_qpn")));
    };
    for (const RunningDaemon& daemon : daemons_.answering) {
      // A failure is reported where the daemon is asked for its own rows.
      if (daemon.status.flag("kernel_cm")) (void)daemon.each_row(make_request(command_), add);
    }
  }

  std::string_view command_;
  const Daemons& daemons_;
  std::set<pid_t> pids_;
  std::optional<std::multiset<std::string>> keys_;
};

// Many IDs have the same few processes, and each question about one is a read of /proc.
class Processes {
 public:
  struct Facts {
    std::set<pid_t> involved;  // what --pid matches
    std::shared_ptr<const Record::Shared> keys;
  };

  explicit Processes(const std::set<pid_t>& daemons) : daemons_(daemons) {}

  pid_t of(const kernel::ResourceCreator& creator) {
    const auto [found, is_new] = by_thread_.try_emplace(creator.thread);
    if (is_new && creator.thread != 0) found->second = process_of_thread(creator.thread);
    return found->second;
  }

  const Facts& facts_of(const KernelRow& row) {
    const std::string& module = row.id.creator.module;
    const OwnerEvidence evidence{of(row.id.creator), row.qp && module.empty() ? of(row.qp->creator) : 0,
                                 row.id.state == kernel::CmIdResource::State::Listen};
    auto found = known_.find({module, evidence});
    if (found == known_.end())
      found = known_.emplace(std::pair(module, evidence), find(module, evidence)).first;
    return found->second;
  }

 private:
  Facts find(const std::string& module, const OwnerEvidence& evidence) {
    if (module.empty() && !channels_) channels_ = EventChannels::scan(daemons_);
    const Ownership owners = module.empty() ? infer_owners(*channels_, evidence) : Ownership{};
    const ProcessId creator = evidence.creator != 0 ? identify_process(evidence.creator) : ProcessId{};
    // The process to name the row after.
    pid_t named = evidence.qp_process != 0 ? evidence.qp_process : evidence.creator;
    if (!owners.certain.empty() && !owners.certain.contains(named)) named = *owners.certain.begin();
    Record keys;
    keys.set_text("module", module);
    keys.set_optional("uid", named != 0 ? user_of_process(named) : std::nullopt);
    keys.set_known("creator_pid", creator.pid);
    keys.set_known("creator_start_ticks", creator.start_ticks);
    keys.set_flag("creator_running", creator.is_known() ? std::optional(true) : std::nullopt);
    keys.set_numbers("owner_pids", {owners.certain.begin(), owners.certain.end()});
    keys.set_numbers("possible_owner_pids", {owners.possible.begin(), owners.possible.end()});
    keys.set_text("owners_note", owners.note);
    keys.set_text("command", named != 0 ? command_of(named) : "");
    keys.set_text("name", "");
    Facts facts{owners.certain, keys.share()};
    facts.involved.insert(owners.possible.begin(), owners.possible.end());
    facts.involved.insert(evidence.creator);
    return facts;
  }

  const std::set<pid_t>& daemons_;
  std::map<pid_t, pid_t> by_thread_;
  std::map<std::pair<std::string, OwnerEvidence>, Facts> known_;
  std::optional<EventChannels> channels_;
};

bool passes(const KernelRow& row, const Filter& filter) {
  const auto has_gid = [&](const cm::Address& address) {
    return !address.is_wildcard() && filter.admits_gid(address.gid);
  };
  const bool has_service = row.service() ? filter.admits_service(*row.service())
                                         : filter.admits_service(row.local_service()) ||
                                               filter.admits_service(row.remote_service());
  return has_service && (!filter.gid || has_gid(row.id.local) || has_gid(row.id.remote)) &&
         filter.admits_state(row.state()) &&
         filter.admits_port({.device = row.devices.front(), .number = static_cast<uint8_t>(row.id.port)});
}

}  // namespace

bool shows_kernel_ids(const Options& options, const Daemons& daemons) {
  const auto simulates = [](const RunningDaemon& daemon) { return daemon.status.flag("simulated"); };
  if (!options.daemon.empty() ||
      (!daemons.answering.empty() && std::ranges::all_of(daemons.answering, simulates)))
    return false;
  return !list_rdma_devices().value_or(std::vector<std::string>{}).empty();  // netlink would load ib_core
}

Result<> each_kernel_id(std::string_view command, const Options& options, const Daemons& daemons,
                        const OnRow& on_row) {
  const bool wants_listeners = command == "listeners";
  const auto devices = read_devices(!wants_listeners);
  if (!devices) return tl::unexpected(devices.error());
  const Filter filter{options.port, options.gid, options.state, ServiceChoice::parse(options.service)};
  DaemonsIds daemons_ids(command, daemons);
  Processes processes(daemons_ids.pids());
  SocketHolders sockets;
  for (const KernelRow& row :
       wants_listeners ? listeners_in(*devices) : connections_in(*devices, ephemeral_ports())) {
    if (!passes(row, filter) || daemons_ids.has(row, processes.of(row.id.creator))) continue;
    const Processes::Facts& facts = processes.facts_of(row);
    Record record = record_of(row);
    record.set_shared(facts.keys);
    const std::set<pid_t> holders = sockets.annotate(record);
    if ((!options.pid || facts.involved.contains(*options.pid) || holders.contains(*options.pid)) &&
        is_named(record, options.name))
      on_row(record);
  }
  return {};
}

}  // namespace madmux::ctl
