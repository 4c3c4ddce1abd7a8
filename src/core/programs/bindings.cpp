#include "src/core/programs/bindings.hpp"

namespace madmux::cm {
namespace {

struct Contender : Binding {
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
bool clash_by_wildcard(const Contender& a, const Contender& b) {
  return (a.is_wildcard() || b.is_wildcard()) &&
         (!a.keeps_to_family() || !b.keeps_to_family() || a.local.is_ipv4() == b.local.is_ipv4());
}

bool overlap(const Contender& a, const Contender& b) {
  return (a.covers(b.local) || b.covers(a.local)) &&
         (a.netdev == 0 || b.netdev == 0 || a.netdev == b.netdev) &&
         (a.remote.is_zero() || b.remote.is_zero() || a.remote == b.remote);
}

Status conflict(const Contender& ours, bool listening, const Contender& other, bool other_listens) {
  const bool same_user = other.user == ours.user;
  if (ours.options.reuse_address && other.options.reuse_address && !listening && !other_listens && same_user)
    return 0;
  if (ours.options.exclusive && clash_by_wildcard(ours, other)) return MADMUX_E_WILDCARD;
  const bool alike = other.local == ours.local && other.remote == ours.remote && other.netdev == ours.netdev;
  const bool may_narrow = same_user && !ours.options.exclusive && !other.options.exclusive;
  return overlap(ours, other) && (alike || !may_narrow) ? MADMUX_E_IN_USE : 0;
}

// All that conflict() asks of an ID.
uint8_t traits_of(const Endpoint& end) {
  const Options& options = end.options;
  return options.af_only | options.exclusive << 1 | options.reuse_address << 2 |
         (end.state == State::Listening) << 3;
}

Gid family_of(const Gid& gid) { return gid.is_ipv4() ? Address::kAnyIpv4 : Gid{}; }

}  // namespace

void Bindings::release(const Endpoint& end) {
  if (const Binding* binding = of(end)) index(end.id, *binding, false);
  bindings_.erase(end.id);
}

// A binding is its ID's owner's, whoever made it.
void Bindings::review(const Endpoint& end) {
  const Binding* binding = of(end);
  if (!binding || (binding->traits == traits_of(end) && binding->user == ids_.user_of(end))) return;
  index(end.id, *binding, false);
  Binding& edited = bindings_.edit(end.id);
  edited.traits = traits_of(end);
  edited.user = ids_.user_of(end);
  index(end.id, *binding, true);
}

void Bindings::index(Id id, const Binding& binding, bool present) {
  shares_.count(binding.user, binding.service_id, present ? 1 : -1);
  for (const bool any_remote : {false, true}) {
    for (const bool any_local : {false, true}) {
      if ((any_remote && binding.remote.is_zero()) || (any_local && Address{binding.local}.is_wildcard()))
        continue;
      const Key key{binding.service_id,
                    any_remote,
                    any_local,
                    any_remote ? Gid{} : binding.remote,
                    any_local ? family_of(binding.local) : binding.local,
                    any_local ? 0 : binding.netdev,
                    binding.traits,
                    binding.user,
                    id};
      if (present) index_.insert(key);
      if (!present) index_.erase(key);
    }
  }
}

// Of each group the first, the second in case the first is the asker, and the last in case its user differs.
std::vector<Id> Bindings::samples_at(const Key& addresses) const {
  Key past = addresses;
  past.netdev = UINT32_MAX;
  past.traits = UINT8_MAX;
  std::vector<Id> samples;
  for (auto first = index_.lower_bound(addresses); first != index_.end() && *first < past;) {
    Key group = *first;
    group.user = static_cast<uid_t>(-1);
    group.id = UINT64_MAX;
    const auto next = index_.upper_bound(group);
    samples.push_back(first->id);
    if (++first != next) samples.insert(samples.end(), {first->id, std::prev(next)->id});
    first = next;
  }
  return samples;
}

void Bindings::add(const Endpoint& end, const Binding& binding) {
  Binding& added = bindings_.put(end.id, binding);
  added.traits = traits_of(end);
  index(end.id, added, true);
}

bool Bindings::is_unused(uint64_t service_id) const {
  const auto first = index_.lower_bound({service_id});
  return first == index_.end() || first->service_id != service_id;
}

Status Bindings::check(Id id, const Options& options, const Binding& binding, bool listening) const {
  if (is_unused(binding.service_id)) return 0;
  const std::array<std::pair<bool, Gid>, 3> remotes{{{false, binding.remote}, {false, {}}, {true, {}}}};
  const std::array<std::pair<bool, Gid>, 5> locals{{{false, binding.local},
                                                    {false, {}},
                                                    {false, Address::kAnyIpv4},
                                                    {true, {}},
                                                    {true, Address::kAnyIpv4}}};
  Status worst = 0;
  for (const auto& [any_remote, remote] : remotes) {
    for (const auto& [any_local, local] : locals) {
      for (const Id other : samples_at({binding.service_id, any_remote, any_local, remote, local})) {
        const Endpoint& holder = ids_.at(other);
        if (other == id || worst == MADMUX_E_WILDCARD) continue;
        const Status found = conflict({binding, options}, listening, {*of(holder), holder.options},
                                      holder.state == State::Listening);
        if (found != 0) worst = found;
      }
    }
  }
  return worst;
}

const Endpoint* Bindings::find_listener(uint64_t service_id, const Gid& local, uint32_t netdev,
                                        const Gid& remote) const {
  const std::array<std::pair<Gid, uint32_t>, 4> locals{
      {{local, scope_of(local, netdev)}, {local, 0}, {Address::kAnyIpv4, 0}, {}}};
  for (const Gid& remote_key : {remote, Gid{}}) {
    for (const auto& [local_key, scope] : locals) {
      // A listener shares its addresses with nobody.
      const auto entry = index_.lower_bound({service_id, false, false, remote_key, local_key, scope});
      if (entry == index_.end() ||
          Key{service_id, false, false, remote_key, local_key, scope, UINT8_MAX} < *entry)
        continue;
      const Endpoint& found = ids_.at(entry->id);
      if (found.state == State::Listening && Contender{*of(found), found.options}.covers(local))
        return &found;
    }
  }
  return nullptr;
}

void Bindings::check(Flaws& flaws) {
  bindings_.check(flaws, [this](Id id, const Binding&) {
    const Endpoint* end = ids_.find(id);
    return end && end->state != State::Closed && end->state != State::Idle
               ? kSound
               : "its ID is missing, idle or closed";
  });
}

void Bindings::link() {
  bindings_.link([this](Id id, Binding& binding) {
    binding.traits = traits_of(ids_.at(id));
    binding.user = ids_.user_of(ids_.at(id));
    index(id, binding, true);
  });
}

}  // namespace madmux::cm
