#include "src/core/programs/source_ports.hpp"

#include "proto/cm.hpp"

namespace madmux::cm {
namespace {

uint64_t service_at(const Endpoint& end, size_t port) {
  return ip_service_id(static_cast<PortSpace>(end.port_space), static_cast<uint16_t>(port));
}

}  // namespace

void SourcePorts::release(const Endpoint& end) {
  set_held(end, false);
  attempts_.erase(end.id);
}

uint16_t SourcePorts::pick(const Endpoint& end, uint16_t port_space) {
  const std::string_view held(held_[port_space].data(), kFreePorts);
  const size_t start = numbers_.hash(end.id, UINT64_MAX - value_in(attempts_, end.id)) % kFreePorts;
  const auto next_unbound = [&](size_t at) { return bindings_.shares().next_unbound(port_space, at); };
  for (const size_t from : {start, size_t{0}}) {
    for (size_t at = next_unbound(from); at < kFreePorts; at = next_unbound(held.find('\0', at))) {
      if (held[at] == 0) return static_cast<uint16_t>(kFirstFreePort + at);
    }
  }
  const size_t shared = next_unbound(start) < kFreePorts ? next_unbound(start) : next_unbound(0);
  return shared < kFreePorts ? static_cast<uint16_t>(kFirstFreePort + shared) : 0;
}

bool SourcePorts::pick_anew(const Endpoint& end) {
  constexpr uint64_t kAttemptsMax = 64;
  return ++attempts_[end.id] % kAttemptsMax != 0;
}

SourcePorts::Holders::const_iterator SourcePorts::first_holder(uint64_t service_id) const {
  const auto first = holders_.lower_bound({service_id, {}});
  return first != holders_.end() && first->first.first == service_id ? first : holders_.end();
}

void SourcePorts::set_held(const Endpoint& end, bool held) {
  if (!end.has_source_port) return;
  const std::pair key(service_at(end, end.local.port), end.local.gid);
  add_count(holders_, key, held ? 1 : -1);
  held_[end.port_space].at(end.local.port - kFirstFreePort) =
      first_holder(key.first) != holders_.end() ? 1 : 0;
}

Status SourcePorts::check(const Endpoint& end, const Gid& local, uint64_t service_id) const {
  if (!Address{local}.is_wildcard()) return holders_.contains({service_id, local}) ? MADMUX_E_IN_USE : 0;
  for (auto next = first_holder(service_id); next != holders_.end() && next->first.first == service_id;
       ++next) {
    const bool keeps_to_family = local.is_ipv4() || end.options.af_only;
    if (!keeps_to_family || next->first.second.is_ipv4() == local.is_ipv4())
      return end.options.exclusive ? MADMUX_E_WILDCARD : MADMUX_E_IN_USE;
  }
  return 0;
}

bool SourcePorts::is_sound(const Endpoint& end) {
  return !end.has_source_port || end.state == State::Closed ||
         (end.state >= State::Resolved && end.local.port >= kFirstFreePort &&
          end.local.port < kFirstFreePort + kFreePorts);
}

void SourcePorts::link() {
  for (const auto& [id, end] : ids_.all()) {
    if (end.state != State::Closed) set_held(end, true);
  }
}

}  // namespace madmux::cm
