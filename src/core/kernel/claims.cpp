#include "src/core/kernel/claims.hpp"

#include <cerrno>

namespace madmux::kernel {
namespace {

constexpr Duration kRetryInterval = std::chrono::seconds(1);
constexpr uint64_t kLaneOfPort = uint64_t{1} << 63;  // which no key has

cm::Status status_of_bind(int error, const Place& place) {
  switch (error) {
    case EACCES: return MADMUX_E_DENIED;
    case EADDRINUSE:
    case EADDRNOTAVAIL: return MADMUX_E_IN_USE;  // the second is for a clash with a wildcard
    case ENODEV: return place.gid.is_zero() ? MADMUX_E_NO_DEVICE : MADMUX_E_NO_ADDRESS;
    default: return MADMUX_E_LIMIT;
  }
}

}  // namespace

// A port's commands share a lane, so that one claim has gone before the next binds.
Command Claims::command_for(Verb verb, Key key, const Claim& claim, uid_t user) {
  const Place& place = claim.place;
  const bool is_ipv4 = place.family == Place::Ipv4, is_native = place.family == Place::Native;
  const Gid gid = is_ipv4 && place.gid.is_zero() ? cm::Address::kAnyIpv4 : place.gid;
  return {.verb = verb,
          .key = key,
          .number = claim.number,
          .lane = place.service_id | kLaneOfPort,
          .user = user,
          .local = {gid, place.scope, static_cast<uint16_t>(place.service_id),
                    static_cast<uint16_t>(is_native ? AF_IB
                                          : is_ipv4 ? AF_INET
                                                    : AF_INET6)},
          .pkey = kDefaultPkey,
          .service_id = place.service_id};
}

Claims::User Claims::user_for(const cm::Endpoint& end, const cm::Reservation& wanted) {
  const cm::Address& local = wanted.local;
  const Gid gid = local.is_wildcard() || local.is_loopback() ? Gid{} : local.gid;  // alike to the kernel
  const auto family = !cm::has_ip_header(end) ? Place::Native
                      : local.gid.is_ipv4()   ? Place::Ipv4
                                              : Place::Ipv6;
  User user{{{wanted.service_id, family, gid, scope_of(gid, local.scope)}},
            wanted.listens,
            end.qp_type == 0 ? uint8_t{MADMUX_QP_RC} : end.qp_type,
            end.charge.account().user,
            end.options.chosen_tos()};
  if (family == Place::Ipv6 && local.gid.is_zero() && !end.options.af_only)
    user.places.push_back({wanted.service_id, Place::Ipv4});
  if (family == Place::Native)
    user.places.insert(user.places.end(),
                       {{wanted.service_id, Place::Ipv4}, {wanted.service_id, Place::Ipv6}});
  return user;
}

// Linux gives an AF_IB listener the port's requests to IP addresses too, whoever listens on those. So one
// holds the port for every address, and shares it with no binding that has an IP address.
bool Claims::mixes_families(const User& user) const {
  const auto users = [&](Place::Family family) {
    return value_in(needs_of_family_, Place{user.places.front().service_id, family}).users;
  };
  return user.is_native() ? std::max(users(Place::Ipv4), users(Place::Ipv6)) > users(Place::Native)
                          : users(Place::Native) > 0;
}

bool Claims::is_guarded(const Place& place) const {
  return place.family != Place::Native ||
         std::ranges::all_of(std::array{Place::Ipv4, Place::Ipv6}, [&](Place::Family family) {
           const Key* key = find_in(keys_, Place{place.service_id, family});
           return key && find(*key)->is_bound;
         });
}

cm::Status Claims::reserve(const cm::Endpoint& end, const cm::Reservation& wanted) {
  const User user = user_for(end, wanted);
  if (mixes_families(user)) return MADMUX_E_IN_USE;
  // A connection keeps its port until it has ended, which a dead peer delays. Another user is refused instead
  // of being stalled.
  const bool is_new = !waiting_.contains(end.id) && !verdicts_.contains(end.id);
  if (is_new && needs_listen(user) && commands_.awaits_ending(user.uid, wanted.service_id))
    return cm::kPortEnding;
  if (const auto before = excluded_.extract(end.id)) keep(end.id, before.mapped());
  if (!verdicts_.contains(end.id) || verdicts_.at(end.id).first != user) {
    verdicts_.erase(end.id);
    waiting_.try_emplace(end.id, serves(end.id) ? std::optional(users_.at(end.id)) : std::nullopt);
    for (const Place& place : user.places) refused_.erase(cover_of(place));
    set(end.id, user);
  }
  if (const auto verdict = verdicts_.extract(end.id)) return verdict.mapped().second;
  if (!is_met(user)) return cm::kLater;
  waiting_.erase(end.id);
  return 0;
}

void Claims::withdraw(cm::Id id) {
  verdicts_.erase(id);
  if (const auto before = waiting_.extract(id)) set(id, before.mapped());
}

void Claims::keep(const cm::Endpoint& end, const cm::Reservation& held) { keep(end.id, user_for(end, held)); }

void Claims::keep(cm::Id id, const User& user) {
  if (!mixes_families(user)) return set(id, user);
  if (next_deadline() == Instant::max()) retry_at_ = now_ + kRetryInterval;
  excluded_[id] = user;
}

void Claims::release(cm::Id id, ClientId program) {
  verdicts_.erase(id);
  waiting_.erase(id);
  excluded_.erase(id);
  set(id, std::nullopt, program);
}

void Claims::set(cm::Id id, const std::optional<User>& user, ClientId released_by) {
  std::vector<Place> touched;
  if (const auto before = users_.extract(id)) {
    count(before.mapped(), -1);
    touched = before.mapped().places;
  }
  if (user) {
    count(users_[id] = *user, 1);
    touched.insert(touched.end(), user->places.begin(), user->places.end());
  }
  for (const Place& place : touched) settle(place, released_by);
}

// A need stays until settle() has seen that it has no user.
void Claims::count(const User& user, int change) {
  const Need first{.qp_type = user.qp_type, .uid = user.uid};
  for (const Place& place : user.places) {
    for (Need* need : {&needs_.try_emplace(place, first).first->second,
                       &needs_of_family_.try_emplace(place.widened(), first).first->second}) {
      need->users += change;
      if (user.listens && user.tos && change > 0) need->tos = user.tos;
      need->listeners += user.listens_at(place) ? change : 0;
    }
  }
}

bool Claims::has_wildcard(const Place& family) const { return value_in(needs_, family).users > 0; }

bool Claims::is_shared(const Place& family) const { return keys_.contains(family) || has_wildcard(family); }

Place Claims::cover_of(const Place& place) const {
  return is_shared(place.widened()) ? place.widened() : place;
}

bool Claims::is_met(const User& user) const {
  return std::ranges::all_of(user.places, [&](const Place& place) {
    const auto key = keys_.find(cover_of(place));
    if (key == keys_.end()) return false;
    // A bind that has displaced listeners stands or falls with the listen that serves them.
    const Claim& claim = *find(key->second);
    return user.listens_at(place) || claim.is_asked_to_listen ? claim.listens : claim.is_bound;
  });
}

// Whether the kernel will be asked to listen: also for a wildcard's bind that displaces listeners.
bool Claims::needs_listen(const User& user) const {
  const auto displaces = [this](const Place& place) {
    return value_in(needs_of_family_, place).listeners > 0;
  };
  return !is_met(user) && (user.listens || std::ranges::any_of(user.places, displaces));
}

void Claims::settle(const Place& place, ClientId released_by) {
  const Place family = place.widened(), cover = cover_of(place);
  const Need need = value_in(is_shared(family) ? needs_of_family_ : needs_, cover);
  if (value_in(needs_, place).users == 0) needs_.erase(place);
  if (value_in(needs_of_family_, family).users == 0) needs_of_family_.erase(family);
  if (need.users == 0) {
    refused_.erase(cover);
    return drop(cover, need.uid, released_by);
  }
  if (refused_.contains(cover)) return;
  if (!keys_.contains(cover)) {
    for (auto next = keys_.lower_bound(family);
         cover == family && next != keys_.end() && next->first.widened() == family;)
      drop(Place(next++->first), need.uid);
    Claim claim{.place = cover, .qp_type = need.qp_type};
    const Key key = numbers_.next();
    claim.number = device_->create(
        key, cover.family == Place::Native ? uint16_t{MADMUX_PS_SERVICE} : claim.port_space(), claim.qp_type);
    if (claim.number == kNoNumber) return fail(cover, MADMUX_E_LIMIT);
    keys_[cover] = key;
    commands_.add(command_for(Verb::Bind, key, claims_.put(key, claim), need.uid));
  }
  // Listening on an ID whose bind has failed would take a port of the kernel's choice.
  const Key key = keys_.at(cover);
  if (need.listeners == 0 || !find(key)->is_bound || find(key)->is_asked_to_listen || !is_guarded(cover))
    return;
  claims_.edit(key).is_asked_to_listen = true;
  Command listen = command_for(Verb::Listen, key, *find(key), need.uid);
  listen.tos = need.tos.value_or(0);  // an iWARP driver gives it to the listener's TCP connections
  commands_.add(listen);
}

void Claims::drop(const Place& place, uid_t user, ClientId released_by) {
  const auto entry = keys_.extract(place);
  if (!entry) return;
  Command destroy = command_for(Verb::Destroy, entry.mapped(), *find(entry.mapped()), user);
  destroy.released_by = released_by;
  commands_.add(destroy);
  claims_.erase(entry.mapped());
}

bool Claims::waits_at(cm::Id id, const Place& place) const {
  return std::ranges::any_of(users_.at(id).places, [&](const Place& own) { return place.contains(own); });
}

bool Claims::is_awaited(Key key) const {
  return std::ranges::any_of(waiting_,
                             [&](const auto& entry) { return waits_at(entry.first, find(key)->place); });
}

// Those who wait for the place get the error. For those who had it before, it is tried again.
void Claims::fail(const Place& place, cm::Status status) {
  if (next_deadline() == Instant::max()) retry_at_ = now_ + kRetryInterval;
  refused_.insert(place);
  has_verdicts_ = true;
  const Place family = place.widened();
  for (const auto& [id, before] : std::map(waiting_)) {
    if (!waiting_.contains(id) || !waits_at(id, place)) continue;
    const User asked = users_.at(id);
    withdraw(id);
    verdicts_[id] = {asked, status};
  }
  if (place == family && !has_wildcard(family)) drop(family, kNobody);
  std::vector<Place> displaced;
  for (auto next = needs_.upper_bound(family);
       place == family && next != needs_.end() && next->first.widened() == family; ++next)
    displaced.push_back(next->first);
  for (const Place& narrow : displaced) settle(narrow);
}

void Claims::answered(const Command& command, int error) {
  if (command.released_by != kNoClient && !is_releasing(command.released_by)) has_verdicts_ = true;
  if (!find(command.key) || (command.verb != Verb::Bind && command.verb != Verb::Listen)) return;
  Claim& claim = claims_.edit(command.key);
  const Place place = claim.place;
  // Where IPv6 is switched off, an iWARP driver cannot listen on it, and no request can come either.
  if (error == EAFNOSUPPORT && place.family == Place::Ipv6 && place.gid.is_zero()) error = 0;
  (command.verb == Verb::Bind ? claim.is_bound : claim.listens) = error == 0;
  has_verdicts_ = true;
  if (error == 0 && device_) {
    std::vector<Place> ready{place};
    for (auto next = keys_.lower_bound({place.service_id, Place::Native});
         next != keys_.end() && next->first.service_id == place.service_id; ++next)
      ready.push_back(next->first);  // which may have waited for this guard
    for (const Place& one : ready) settle(one);
  }
  if (error == 0) return;
  claim.is_asked_to_listen = false;
  if (!claim.is_bound) drop(place, command.user);
  fail(place, status_of_bind(error, place));
}

void Claims::lose(Key key, bool must_destroy) {
  if (!must_destroy) has_verdicts_ = true;  // its Destroy may have been cancelled
  if (!find(key)) return;
  const Place place = find(key)->place;
  if (must_destroy) drop(place, kNobody);
  keys_.erase(place);
  claims_.erase(key);
  if (device_) fail(place, MADMUX_E_NO_DEVICE);
}

void Claims::retry() {
  retry_at_ = now_ + kRetryInterval;
  for (const Place& place : std::exchange(refused_, {})) settle(place);
  for (const auto& [id, user] : std::exchange(excluded_, {})) keep(id, user);
}

// All are counted before any is settled, or one address would be claimed beside its family's wildcard.
void Claims::start(Device& device, const std::vector<std::pair<const cm::Endpoint*, cm::Reservation>>& held) {
  device_ = &device;
  for (const bool natives : {false, true}) {
    for (const auto& [end, reservation] : held) {
      const User user = user_for(*end, reservation);
      if (user.is_native() != natives) continue;
      mixes_families(user) ? keep(end->id, user) : count(users_[end->id] = user, 1);
    }
  }
  for (const auto& [place, key] : std::map(keys_)) settle(place);
  for (const auto& [place, need] : std::map(needs_)) settle(place);
}

void Claims::check(Flaws& flaws, const std::set<Key>& spoiled) {
  std::set<Place> places;
  claims_.check(flaws, [&](Key key, const Claim& claim) -> BrokenRule {
    if (!numbers_.has_given(key)) return "its number was never given out";
    if (!places.insert(claim.place).second) return "another claim holds its port";
    return spoiled.contains(key) ? kSpoiled : kSound;
  });
}

void Claims::link() {
  for (const auto& [key, claim] : all()) keys_[claim.place] = key;
}

}  // namespace madmux::kernel
