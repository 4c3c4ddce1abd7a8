#include "src/server/gatekeeper.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "src/base/descriptors.hpp"
#include "src/core/common/maps.hpp"

namespace madmux {
namespace {

constexpr size_t kQueuedMadsWhenShort = 256;
constexpr size_t kDependentsMax = 16'384;

bool is_ordinary(uid_t user) { return user != 0 && user != ::geteuid(); }

}  // namespace

Gatekeeper::Seat::Seat(Gatekeeper& gate, const Credentials& credentials, bool dependent)
    : gate_(&gate), user_(credentials.uid), is_dependent_(dependent) {
  User& user = gate.users_[user_];
  ++(dependent ? user.dependents : user.clients);
  ++(dependent ? gate.dependents_ : gate.clients_);
  user.latest = credentials;
  gate.apply_quota(credentials);
}

Gatekeeper::Seat::~Seat() {
  if (!gate_) return;
  User& user = gate_->users_[user_];
  --(is_dependent_ ? user.dependents : user.clients);
  --(is_dependent_ ? gate_->dependents_ : gate_->clients_);
  if (user.clients + user.dependents == 0) gate_->users_.erase(user_);
}

Gatekeeper::Gatekeeper(const Settings& settings, Router& router, RefusalLog& log)
    : settings_(settings), router_(router), log_(log) {}

const PolicyRule* Gatekeeper::rule_for(const Credentials& credentials) const {
  static const PolicyRule kOpen;
  if (settings_.policy.empty()) return &kOpen;
  for (const PolicyRule& rule : settings_.policy) {
    if (rule.fits_all() || std::ranges::count(rule.users, credentials.uid) > 0 ||
        std::ranges::find_first_of(rule.groups, credentials.groups) != rule.groups.end()) {
      return rule.max_clients == 0 ? nullptr : &rule;
    }
  }
  return nullptr;
}

// With no policy to say otherwise, an ordinary user leaves room for root and for the others.
bool Gatekeeper::gets_a_share(uid_t user) const { return settings_.policy.empty() && is_ordinary(user); }

bool Gatekeeper::has_room(uid_t uid, bool for_dependent) const {
  const User& user = value_in(users_, uid);
  const auto fits = [&](size_t limit, size_t own, size_t in_all) {
    return gets_a_share(uid) ? own < share_of(limit, own, in_all) : in_all < limit;
  };
  return !short_of_memory_ && has_free_descriptor(DescriptorUser::Client) &&
         (for_dependent ? fits(kDependentsMax, user.dependents, dependents_)
                        : fits(settings_.limits.clients, user.clients, clients_)) &&
         fits(descriptor_ceiling(DescriptorUser::Client), user.clients + user.dependents,
              clients_ + dependents_);
}

std::vector<LimitReached> Gatekeeper::limits_reached() const {
  std::vector<LimitReached> reached = router_.accounts().limits_reached(router_.limits());
  for (const auto& [uid, user] : users_) {
    const PolicyRule* rule = rule_for(user.latest);
    const size_t sockets = user.clients + user.dependents;
    const bool shares = gets_a_share(uid);
    if (rule && user.clients >= rule->max_clients) {
      reached.push_back({uid, kNoClient, "clients", user.clients, "max_clients in its rule of the policy"});
    } else if (shares && user.clients >= share_of(settings_.limits.clients, user.clients, clients_)) {
      reached.push_back({uid, kNoClient, "clients", user.clients});
    } else if (shares && (user.dependents >= share_of(kDependentsMax, user.dependents, dependents_) ||
                          sockets >= share_of(descriptor_ceiling(DescriptorUser::Client), sockets,
                                              clients_ + dependents_))) {
      reached.push_back({uid, kNoClient, "sockets", sockets});
    }
  }
  return reached;
}

tl::expected<Gatekeeper::Seat, Reason> Gatekeeper::admit(const Credentials& credentials) {
  const PolicyRule* rule = rule_for(credentials);
  const size_t of_user = value_in(users_, credentials.uid).clients;
  if (rule && of_user < rule->max_clients && has_room(credentials.uid, false))
    return Seat(*this, credentials);
  return refuse(credentials, !rule              ? Reason::UserForbidden
                             : short_of_memory_ ? Reason::OutOfMemory
                                                : Reason::ClientLimit);
}

tl::expected<Gatekeeper::Seat, Reason> Gatekeeper::admit_dependent(const Credentials& credentials,
                                                                   bool client_has_room) {
  if (client_has_room && has_room(credentials.uid, true)) return Seat(*this, credentials, true);
  return refuse(credentials, short_of_memory_ ? Reason::OutOfMemory : Reason::ClientLimit);
}

tl::unexpected<Reason> Gatekeeper::refuse(const Credentials& credentials, Reason reason) {
  router_.count_refusal(reason);
  log_.note(reason, credentials.uid, [&] {
    return fmt::format("refused a socket of pid {} (uid {})", credentials.process.pid, credentials.uid);
  });
  return tl::unexpected(reason);
}

void Gatekeeper::refuse_for_lack_of_descriptors() {
  router_.count_refusal(Reason::ClientLimit);
  log_.note(Reason::ClientLimit, 0, [] { return std::string("refused a socket"); });
}

Refusal Gatekeeper::check_gid(ClientId client, PortId port, const Credentials& credentials,
                              const Gid& gid) const {
  if (gid.is_zero() || router_.owner_of(port, gid) != kNoClient)
    return {};  // the router has the better answer
  const PolicyRule* rule = rule_for(credentials);
  if (!rule) return Reason::UserForbidden;
  if (short_of_memory_) return Reason::OutOfMemory;
  if (rule->gid_prefixes && !any_contains(*rule->gid_prefixes, gid)) return Reason::GidForbidden;
  // Its holder would read the requests to the host's listeners, and break the host's connects.
  if (!rule->gid_prefixes && is_ordinary(credentials.uid) && host_sources_.contains(gid))
    return Reason::GidOfHost;
  if (settings_.managed_prefixes.empty()) return {};
  if (!any_contains(settings_.managed_prefixes, gid)) return Reason::GidForbidden;
  if (host_addresses_.contains(gid)) return Reason::GidOfHost;
  if (router_.gid_count(client) >= kManagedGidsPerClient) return Reason::GidLimit;
  return {};
}

Refusal Gatekeeper::register_gid(ClientId client, PortId port, const Credentials& credentials,
                                 const Gid& gid) {
  Refusal refusal = check_gid(client, port, credentials, gid);
  if (refusal) {
    router_.count_refusal(*refusal);
  } else {
    refusal = router_.register_gid(client, gid);
  }
  if (refusal) {
    router_.show_refused_gid(port, client, gid, *refusal);
    log_.note(*refusal, client, [&] {
      return fmt::format("{}: refused GID {} to client {} (pid {})", router_.port(port).name(),
                         gid.to_string(), client, credentials.process.pid);
    });
  }
  return refusal;
}

void Gatekeeper::settings_changed() {
  Limits limits = settings_.limits;
  limits.short_of_memory = short_of_memory_;
  if (short_of_memory_) limits.queued_mads = std::min(limits.queued_mads, kQueuedMadsWhenShort);
  router_.set_limits(limits);
  for (const auto& [uid, user] : users_) apply_quota(user.latest);
}

void Gatekeeper::set_short_of_memory(bool is_short) {
  if (std::exchange(short_of_memory_, is_short) != is_short) settings_changed();
}

void Gatekeeper::apply_quota(const Credentials& user) {
  const PolicyRule* rule = rule_for(user);
  Quota& quota = router_.accounts().quota(user.uid);
  quota.limit = rule ? std::optional(rule->max_connections) : std::nullopt;
  quota.is_share = gets_a_share(user.uid);
}

}  // namespace madmux
