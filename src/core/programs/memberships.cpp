#include "src/core/programs/memberships.hpp"

#include <cerrno>

#include "src/core/programs/views.hpp"

namespace madmux::cm {
namespace {

// Each takes one of the kernel's source ports.
constexpr size_t kMembershipsMax = 8192;
// A link that flaps takes a while to have a subnet manager and IPoIB's broadcast group again.
constexpr Duration kRejoinInterval = std::chrono::seconds(1), kRejoinPatience = std::chrono::seconds(30);

Status status_of_join(uint32_t error) {
  if (error == ENOENT) return MADMUX_E_NEED_PATH;
  return error == EMFILE || error == ENFILE || error == ENOMEM ? MADMUX_E_LIMIT : MADMUX_E_NO_ROUTE;
}

Address group_in(const library::GroupBody& wish) {
  Address group = from_socket_address(wish.address).value_or(Address{});
  if (wish.is_native) group.family = AF_IB;
  return group;
}

}  // namespace

void Memberships::index(uint64_t key, const Membership& membership) {
  keys_[{membership.id, membership.token, membership.group.gid}] = key;
  add_count(by_user_, membership.user, 1);
  changes_.emplace(Instant{}, key);
}

void Memberships::erase(uint64_t key) {
  const Membership& membership = memberships_.at(key);
  keys_.erase({membership.id, membership.token, membership.group.gid});
  add_count(by_user_, membership.user, -1);
  if (changes_.erase({Instant{}, key}) == 0) changes_.emplace(Instant{}, key);  // or else it was never joined
  has_verdicts_ = true;
  memberships_.erase(key);
}

const uint64_t* Memberships::key_of(const Endpoint& end, const library::GroupBody& wish) const {
  return find_in(keys_, Name{end.id, wish.token, group_in(wish).gid});
}

Status Memberships::join(const Endpoint& end, const library::Join& call) {
  const library::GroupBody& wish = call.wish;
  const Address group = group_in(wish);
  if (!group.is_set()) return MADMUX_E_FAMILY;
  if (!end.is_sidr() || end.port == kNoPort || ports_.at(end.port).link_layer != LinkLayer::InfiniBand ||
      (end.state != State::Bound && end.state != State::Resolved) || end.passive)
    return MADMUX_E_STATE;
  if (ports_.at(end.port).simulated) return MADMUX_E_NEED_PATH;
  if (const uint64_t* key = key_of(end, wish)) {
    const Membership known = memberships_.at(*key);
    if (known.error == 0 && known.send_only == (wish.send_only != 0))
      return known.is_joined || wish.token != 0 ? 0 : kLater;
    erase(*key);
    if (known.error != 0) return status_of_join(known.error);
  }
  // Its answer is then posted whatever the queue holds.
  if (const Status full = wish.token != 0 ? events_.check_room(end, limits_.queued_mads) : 0) return full;
  const uid_t user = ids_.user_of(end);
  const size_t own = value_in(by_user_, user);
  if (own >= share_of(kMembershipsMax, own, keys_.size()))
    return contexts_.refuse(end.owner, Reason::ConnectionLimit);
  const uint64_t key = numbers_.next();
  index(key, memberships_.put(key, {end.id, wish.token, group, wish.send_only != 0, false, 0, {}, user}));
  return wish.token != 0 ? 0 : kLater;
}

madmux_group Memberships::way_of(const Endpoint& end, const library::Join& call) const {
  const uint64_t* key = key_of(end, call.wish);
  return key ? memberships_.at(*key).way : madmux_group{};
}

void Memberships::leave(const Endpoint& end, const library::Leave& call) {
  if (const uint64_t* key = key_of(end, call.wish)) erase(*key);
}

void Memberships::leave_all(Id id) {
  for (auto next = keys_.lower_bound({id, 0, {}}); next != keys_.end() && std::get<Id>(next->first) == id;)
    erase(next++->second);
}

std::set<uint64_t> Memberships::take_changes(Instant now) {
  std::set<uint64_t> keys;
  while (keys.size() < kStepsPerTurn && next_change() <= now)
    keys.insert(changes_.extract(changes_.begin()).value().second);
  return keys;
}

// A new subnet manager knows none of the groups. Linux leaves it to a librdmacm program to join again. For
// libmadmux, and after a restart, that is done here, and is news only if the group has changed.
void Memberships::answered(uint64_t key, uint32_t error, const madmux_group& way) {
  if (!find(key)) return;
  Membership& membership = memberships_.edit(key);
  const Endpoint& end = ids_.at(membership.id);
  const uint32_t token = membership.token;
  const bool was_joined = membership.is_joined;
  if (was_joined && token == 0 && error != 0) {
    const bool is_first = !membership.lost_at;
    if (is_first) membership.lost_at = now_;
    if (now_ < *membership.lost_at + kRejoinPatience)
      return void(changes_.emplace(is_first ? now_ : now_ + kRejoinInterval, key));
  }
  if (was_joined && error == 0) {
    membership.lost_at.reset();
    if (std::ranges::equal(bytes_of(way), bytes_of(membership.way))) return;
    error = ENETRESET;
  }
  std::tie(membership.is_joined, membership.error, membership.way) = std::tuple(error == 0, error, way);
  has_verdicts_ = true;
  if (token == 0) return was_joined ? connections_.fail(end, {MADMUX_EVENT_UNREACHABLE, error}) : void();
  PeerMessage message{{}, {}, sizeof way};
  std::ranges::copy(bytes_of(way), message.info.begin());
  if (error != 0) erase(key);
  events_.post_note(
      end, {.status = error, .body = message, .channel_index = token, .cause = uint8_t(library::Op::Join)},
      SIZE_MAX);
}

void Memberships::check(Flaws& flaws) {
  std::set<Name> names;
  memberships_.check(flaws, [&](uint64_t key, const Membership& membership) -> BrokenRule {
    const Endpoint* end = ids_.find(membership.id);
    if (!numbers_.has_given(key)) return "its number was never given out";
    if (!end || end->port == kNoPort || end->state == State::Closed)
      return "its ID is missing, closed or on no port";
    return names.emplace(membership.id, membership.token, membership.group.gid).second
               ? kSound
               : "its ID is in the group already";
  });
}

void Memberships::link() {
  for (const auto& [key, membership] : memberships_.all()) index(key, membership);
}

}  // namespace madmux::cm
