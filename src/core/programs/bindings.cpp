#include "src/core/programs/bindings.hpp"

namespace madmux::cm {
namespace {

struct Claim : Binding {
  const Options& options;

  // `address` may be a wildcard too.
  bool covers(const Gid& address) const {
    if (local.is_zero()) return !options.af_only || !address.is_ipv4();
    return local == address || (local == Address::kAnyIpv4 && address.is_ipv4());
  }
  bool is_wildcard() const { return Address{local}.is_wildcard(); }
  bool keeps_to_family() const { return options.af_only || local.is_ipv4(); }
};

// Linux's rule: a wildcard clashes with any other bind, unless each keeps to a family of its own.
bool clash_by_wildcard(const Claim& a, const Claim& b) {
  return (a.is_wildcard() || b.is_wildcard()) &&
         (!a.keeps_to_family() || !b.keeps_to_family() || a.local.is_ipv4() == b.local.is_ipv4());
}

bool overlap(const Claim& a, const Claim& b) {
  return (a.covers(b.local) || b.covers(a.local)) &&
         (a.netdev == 0 || b.netdev == 0 || a.netdev == b.netdev) &&
         (a.remote.is_zero() || b.remote.is_zero() || a.remote == b.remote);
}

}  // namespace

Bindings::Bindings(SavedTables& tables, Ids& ids) : bindings_(tables, Table::Binding), ids_(ids) {
  ids.add_follower({.closed = [this](const Endpoint& end) {
    if (const Binding* binding = of(end)) index_.erase(key_of(end.id, *binding));
    bindings_.erase(end.id);
  }});
}

Status Bindings::add(const Endpoint& end, const Binding& binding) {
  if (const Status conflict = check(end.id, end.options, binding, false)) return conflict;
  index_.insert(key_of(end.id, bindings_.put(end.id, binding)));
  return 0;
}

bool Bindings::is_unused(uint64_t service_id) const {
  const auto first = index_.lower_bound({service_id, {}, {}, 0, 0});
  return first == index_.end() || std::get<0>(*first) != service_id;
}

Status Bindings::check(Id id, const Options& options, const Binding& binding, bool listening) const {
  const Claim ours{binding, options};
  for (auto entry = index_.lower_bound({ours.service_id, {}, {}, 0, 0});
       entry != index_.end() && std::get<0>(*entry) == ours.service_id; ++entry) {
    const Endpoint& holder = ids_.at(std::get<4>(*entry));
    const Claim other{*of(holder), holder.options};
    const bool shared = options.reuse_address && other.options.reuse_address && !listening &&
                        holder.state != State::Listening && other.user == ours.user;
    if (holder.id == id || shared) continue;
    if (options.exclusive && clash_by_wildcard(ours, other)) return MADMUX_E_WILDCARD;
    const bool alike =
        other.local == ours.local && other.remote == ours.remote && other.netdev == ours.netdev;
    const bool may_narrow = other.user == ours.user && !options.exclusive && !other.options.exclusive;
    if (overlap(ours, other) && (alike || !may_narrow)) return MADMUX_E_IN_USE;
  }
  return 0;
}

const Endpoint* Bindings::find_listener(uint64_t service_id, const Gid& local, uint32_t netdev,
                                        const Gid& remote) const {
  const std::array<std::pair<Gid, uint32_t>, 4> locals{
      {{local, scope_of(local, netdev)}, {local, 0}, {Address::kAnyIpv4, 0}, {}}};
  for (const Gid& remote_key : {remote, Gid{}}) {
    for (const auto& [local_key, scope] : locals) {
      // A listener shares its key with nobody.
      const auto entry = index_.lower_bound({service_id, remote_key, local_key, scope, 0});
      if (entry == index_.end() ||
          *entry != Key{service_id, remote_key, local_key, scope, std::get<4>(*entry)})
        continue;
      const Endpoint& found = ids_.at(std::get<4>(*entry));
      if (found.state == State::Listening && Claim{*of(found), found.options}.covers(local)) return &found;
    }
  }
  return nullptr;
}

bool Bindings::link() {
  const auto has_its_binding = [this](const auto& entry) {
    const State state = entry.second.state;
    return of(entry.second) || (state != State::Bound && state != State::Listening);
  };
  return std::ranges::all_of(ids_.all(), has_its_binding) &&
         bindings_.link_all([this](Id id, const Binding& binding) {
           index_.insert(key_of(id, binding));
           return ids_.find(id) && ids_.at(id).state != State::Closed && ids_.at(id).state != State::Idle;
         });
}

}  // namespace madmux::cm
