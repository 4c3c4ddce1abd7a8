#include "src/daemon/port_manager.hpp"

#include <sys/socket.h>

#include "src/base/log.hpp"
#include "src/base/unix_socket.hpp"
#include "src/config/summary.hpp"
#include "src/fabric/sysfs.hpp"
#include "src/fabric/umad_port.hpp"
#include "src/fabric/wire_port.hpp"

namespace madmux {
namespace {

// One read fails whenever a device or netdev goes in the middle of it.
constexpr unsigned kFailuresBeforeWarning = 3;
// Netlink says nothing of the addresses in other network namespaces, which get GID table entries too.
constexpr unsigned kChecksPerReread = 5;

std::string stored_name(const PortName& name) { return "umad-" + name.to_string(); }

}  // namespace

void PortManager::Entry::remember(const PortInfo& fresh) {
  info = fresh;
  // While a bond fails over, a VLAN's entry may be the first.
  if (!info.gids.empty() && (netdev.empty() || info.gids.front().is_default()))
    netdev = info.gids.front().netdev;
}

Result<HostPorts> ports_of_host(const Settings& settings) {
  if (!settings.simulate) return list_mad_ports();
  return settings.simulated_sysfs.empty() ? HostPorts{} : list_mad_ports(settings.simulated_sysfs);
}

// A device that goes while they are listed fails the list, and the next check() makes it again.
void PortManager::choose() {
  const auto present = ports_of_host(settings_);
  failed_lists_ = present ? 0 : failed_lists_ + 1;
  if (failed_lists_ == kFailuresBeforeWarning)
    log_warning("{} (trying again every second)", present.error().message);
  if (present) present_ = *present;
  PortChoice choice = choose_ports(settings_, present_);
  wanted_ = std::move(choice.ports);
  std::map<PortName, std::string> unmatched;
  for (const PortName& entry : choice.unmatched) {
    unmatched[entry] = explain_unmatched(entry, present_);
    // Where "mlx5_0-1" has meant a port that is now away, it does not begin to mean a device.
    const auto is_meant = [&](const auto& known) {
      return known.first != entry && selects(entry, known.first);
    };
    if (entry.number != 0 && std::ranges::any_of(entries_, is_meant)) wanted_.erase(entry);
  }
  unmatched_.swap(unmatched);
  // A plain name has a port of its own, which says why it does not open.
  for (const auto& [entry, text] : unmatched_) {
    if (is_pattern(entry) && !unmatched.contains(entry)) log_warning("{}", text);
  }
}

std::vector<std::string> PortManager::unmatched() const {
  std::vector<std::string> texts;
  texts.reserve(unmatched_.size());
  for (const auto& [entry, text] : unmatched_) texts.push_back(text);
  return texts;
}

// The socket of a device that was found stays for its return.
bool PortManager::is_awaited(const PortName& name) const {
  return settings_.all_devices || (any_selects(settings_.ports, name) && entries_.at(name).was_found);
}

Result<> PortManager::start() {
  std::vector<std::pair<PortName, Error>> failures;
  choose();
  const std::set<PortName>& names = wanted_;
  for (const PortName& name : names) {
    Entry& entry = entries_[name];
    // The socket first: if another instance has it, that is also why the port cannot be opened.
    const auto listening = listen(name, entry);
    const bool taken = !listening && !check_socket_is_free(settings_.guest_socket_path(name), SOCK_STREAM);
    const auto opened = taken ? listening : open(name, entry);
    if (!opened || !listening) failures.emplace_back(name, (opened ? listening : opened).error());
  }
  const bool hopeless = failures.size() == names.size() && !settings_.all_devices &&
                        !(settings_.kernel_cm && settings_.ports.empty()) && !settings_.wait_for_ports &&
                        !fd_store_.has_inherited_clients();
  if (hopeless && failures.empty()) return fail("no port to serve; name one that exists, or give --wait");
  if (hopeless) {
    for (size_t i = 0; i + 1 < failures.size(); ++i) log_error("{}", failures[i].second.message);
    return tl::unexpected(failures.back().second);
  }
  for (const auto& [name, error] : failures) report(name, entries_.at(name), error.message);
  return {};
}

Result<> PortManager::listen(const PortName& name, Entry& entry) {
  if (entry.listening) return {};
  auto listener = sockets_.listen(settings_.guest_socket_path(name), SOCK_STREAM, settings_.guest_socket);
  if (!listener) return tl::unexpected(listener.error());
  entry.listening = true;
  if (entry.open) entry.problem.clear();
  worker_.post([&ports = ports_, name, fd = std::make_shared<UniqueFd>(std::move(*listener))] {
    ports.listen(name, std::move(*fd));
  });
  return {};
}

Result<> PortManager::open(const PortName& name, Entry& entry) {
  if (entry.open) return {};
  entry.was_found = entry.was_found || settings_.simulate || !rdma_device_is_gone(name.device);
  const bool wired = !settings_.wire_prefix.empty();
  Result<std::shared_ptr<Port>> port = entry.port;
  if (entry.port) {
    // It opened last time, and only its description could not be read.
  } else if (settings_.simulate) {
    const PortInfo info = simulated_port_info(name.device, name.number, wired);
    if (wired) port = open_wire_port(info, settings_.wire_prefix + "-" + name.to_string());
  } else {
    if (entry.was_found && !std::exchange(entry.warned_of_loss, true)) {
      log_info("{}: taking it from the kernel's CM: on {}, {}", name.to_string(), name.device, kKernelCmLoss);
    }
    if (!entry.kept) entry.kept = fd_store_.inherited(stored_name(name));
    port = open_umad_port(name.device, name.number, entry.kept);
    if (port) fd_store_.keep(stored_name(name), (*port)->receive_fd());
  }
  if (!port) return tl::unexpected(port.error());

  entry.port = *port;
  const auto described = survey_.describe(name, entry.port.get(), true);
  if (!described) return tl::unexpected(described.error());
  entry.open = true;
  entry.remember(*described);
  worker_.post(
      [&ports = ports_, name, opened = *port, info = entry.info] { ports.attach(name, opened, info); });
  if (entry.listening) {
    log_info("{}: serving{} on {}{}", name.to_string(), settings_.simulate ? " a simulated port" : "",
             settings_.guest_socket_path(name), entry.info.active ? "" : "; the link is down");
    entry.problem.clear();
  }
  return {};
}

void PortManager::report(const PortName& name, Entry& entry, const std::string& problem) {
  if (std::exchange(entry.problem, problem) == problem) return;
  log_warning("{}: {} (trying again every second)", name.to_string(), problem);
  if (!entry.open) worker_.post([&ports = ports_, name, problem] { ports.detach(name, problem); });
}

void PortManager::check(bool reread_gids) {
  if (reread_gids) survey_.netdevs_changed();
  choose();
  for (const PortName& name : wanted_) entries_.try_emplace(name);
  for (auto& [name, entry] : entries_) {
    if (entry.retiring) continue;
    if (!settings_.simulate && rdma_device_is_gone(name.device)) {
      release_agent(name, entry);
    } else if (entry.open) {
      refresh(name, entry, reread_gids);
    }
    if (entry.listening && SocketFiles::is_missing(settings_.guest_socket_path(name))) {
      log_warning("{} was deleted, and is made again", settings_.guest_socket_path(name));
      entry.listening = false;
    }
    if (!wanted_.contains(name)) {
      if (!is_awaited(name)) retire_when_unused(name, entry);
      continue;
    }
    const auto served =
        listen(name, entry).and_then([&, &key = name, &value = entry] { return open(key, value); });
    if (!served) report(name, entry, served.error().message);
  }
}

void PortManager::refresh(const PortName& name, Entry& entry, bool reread_gids) {
  const bool rereads = reread_gids || entry.failed_reads > 0 || ++entry.checks % kChecksPerReread == 0;
  const auto described = survey_.describe(name, entry.port.get(), rereads);
  entry.failed_reads = described ? 0 : entry.failed_reads + 1;
  if (entry.failed_reads == kFailuresBeforeWarning) {
    log_warning("{}: {} (going on with what was read last, and trying again every second)", name.to_string(),
                described.error().message);
  }
  if (!described || *described == entry.info) return;
  const PortInfo& info = *described;
  if (info.active && !entry.info.active) log_info("{}: the link is up", name.to_string());
  if (!info.active && entry.info.active)
    log_warning("{}: the link is down; clients stay registered", name.to_string());
  entry.remember(info);
  worker_.post([&ports = ports_, name, info] { ports.update(name, info); });
}

// A renamed device's descriptors stay alive, and would hold the port against its new name.
void PortManager::release_agent(const PortName& name, Entry& entry) {
  if (entry.open) {
    worker_.post([&ports = ports_, name] { ports.lose(name); });
  } else if (entry.port) {
    entry.port.reset();
    fd_store_.forget(stored_name(name));
  }
  if (!entry.kept) return;
  entry.kept.reset();
  fd_store_.forget(stored_name(name));
}

void PortManager::port_lost(const PortName& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return;
  log_warning("{}: the {} is gone; clients stay registered until it is back", name.to_string(),
              settings_.simulate ? "wire" : "device");
  found->second.open = false;
  found->second.port.reset();
  fd_store_.forget(stored_name(name));
}

// A reload drops nobody, so a port that is no longer wanted is served until its last client has left.
void PortManager::retire_when_unused(const PortName& name, Entry& entry) {
  entry.retiring = true;
  worker_.post([this, name] {
    const bool in_use = ports_.is_in_use(name);
    main_.post([this, name, in_use, detached = in_use ? DetachedPort{} : ports_.retire(name)] {
      entries_.at(name).retiring = false;
      if (in_use) return;
      entries_.erase(name);
      sockets_.remove(settings_.guest_socket_path(name));
      fd_store_.forget(stored_name(name));
      log_info("{}: no longer served", name.to_string());
    });
  });
}

void PortManager::socket_access_changed() {
  for (const auto& [name, entry] : entries_)
    sockets_.change_access(settings_.guest_socket_path(name), settings_.guest_socket);
}

RocePorts PortManager::roce_ports() const {
  RocePorts ports;
  for (const auto& [name, entry] : entries_) {
    if (!entry.netdev.empty()) ports[name] = {entry.netdev, entry.open ? entry.info : PortInfo{}};
  }
  return ports;
}

}  // namespace madmux
