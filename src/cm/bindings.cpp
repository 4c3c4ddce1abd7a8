#include "src/cm/bindings.hpp"

namespace madmux::cm {
namespace {

// `address` may be a wildcard too.
bool covers(const Endpoint& endpoint, const Gid& address) {
  const Gid& local = endpoint.binding.local;
  if (local.is_zero()) return !endpoint.options.af_only || !address.is_ipv4();
  return local == address || (local == Address::kAnyIpv4 && address.is_ipv4());
}

bool is_wildcard(const Binding& binding) { return Address{binding.local}.is_wildcard(); }

// Linux's rule: a wildcard clashes with any other bind, unless each keeps to a family of its own.
bool clash_by_wildcard(const Endpoint& a, const Endpoint& b) {
  const auto keeps_to_family = [](const Endpoint& end) {
    return end.options.af_only || end.binding.local.is_ipv4();
  };
  return (is_wildcard(a.binding) || is_wildcard(b.binding)) &&
         (!keeps_to_family(a) || !keeps_to_family(b) ||
          a.binding.local.is_ipv4() == b.binding.local.is_ipv4());
}

bool overlap(const Endpoint& a, const Endpoint& b) {
  return (covers(a, b.binding.local) || covers(b, a.binding.local)) &&
         (a.binding.remote.is_zero() || b.binding.remote.is_zero() || a.binding.remote == b.binding.remote);
}

}  // namespace

bool Bindings::is_unused(uint64_t service_id) const {
  const auto first = entries_.lower_bound({service_id, {}, {}, 0});
  return first == entries_.end() || std::get<0>(first->first) != service_id;
}

Error Bindings::check_conflicts(const Endpoint& endpoint, bool listening) const {
  const Binding& ours = endpoint.binding;
  for (auto entry = entries_.lower_bound({ours.service_id, {}, {}, 0});
       entry != entries_.end() && std::get<0>(entry->first) == ours.service_id; ++entry) {
    const Endpoint& other = *entry->second;
    if (&other == &endpoint) continue;
    const bool shared = endpoint.options.reuse_address && other.options.reuse_address && !listening &&
                        other.state != State::Listening && other.binding.user == ours.user;
    if (shared) continue;
    if (endpoint.options.exclusive && clash_by_wildcard(endpoint, other)) return MADMUX_E_WILDCARD;
    const bool alike = other.binding.local == ours.local && other.binding.remote == ours.remote;
    const bool may_narrow =
        other.binding.user == ours.user && !endpoint.options.exclusive && !other.options.exclusive;
    if (overlap(endpoint, other) && (alike || !may_narrow)) return MADMUX_E_IN_USE;
  }
  return 0;
}

Endpoint* Bindings::find_listener(uint64_t service_id, const Gid& local, const Gid& remote) const {
  for (const Gid& remote_key : {remote, Gid{}}) {
    for (const Gid& local_key : {local, Address::kAnyIpv4, Gid{}}) {
      // A listener shares its key with nobody.
      const auto entry = entries_.lower_bound({service_id, remote_key, local_key, 0});
      if (entry == entries_.end()) continue;
      Endpoint& found = *entry->second;
      if (entry->first == Key{service_id, remote_key, local_key, found.id} &&
          found.state == State::Listening && covers(found, local)) {
        return &found;
      }
    }
  }
  return nullptr;
}

}  // namespace madmux::cm
