#pragma once

#include "src/core/kernel/commands.hpp"
#include "src/core/programs/handshake.hpp"

namespace madmux::kernel {

// One port of one address, or of all addresses of a family.
struct Place {
  uint64_t service_id = 0;
  enum Family : uint8_t { Ipv6, Ipv4, Native } family = Ipv6;  // the last is AF_IB
  Gid gid{};                                                   // zero for all
  uint32_t scope = 0;

  Place widened() const { return {service_id, family}; }
  bool contains(const Place& other) const { return *this == other || *this == other.widened(); }
  auto operator<=>(const Place&) const = default;
};

// A kernel ID that holds a place.
struct Claim {
  Place place{};
  Number number = kNoNumber;
  uint8_t qp_type = 0;
  bool is_bound = false, is_asked_to_listen = false, listens = false;

  uint16_t port_space() const { return static_cast<uint16_t>(place.service_id >> 16); }
  static void members(auto& io, auto& self) {
    io(self.place.service_id, self.place.family, self.place.gid, self.place.scope, self.number);
    io(self.qp_type, self.is_bound, self.is_asked_to_listen, self.listens);
  }
};

// Holds the ports of bindings in the kernel's CM. The kernel allows no overlap, so bindings share claims: one
// for each address, or one for the family from the first wildcard until the port's last binding has gone.
class Claims {
 public:
  Claims(SavedTables& tables, Commands& commands, cm::Numbers& numbers, const Instant& now)
      : claims_(tables, Table::KernelClaim), commands_(commands), numbers_(numbers), now_(now) {}

  // With the bindings that exist by then. Nothing else but the calls for a restart comes before it.
  void start(Device& device, const std::vector<std::pair<const cm::Endpoint*, cm::Reservation>>& held);
  // Gives cm::kLater until the kernel has answered. A failure leaves the ID with what it had before.
  cm::Status reserve(const cm::Endpoint& end, const cm::Reservation& wanted);
  void withdraw(cm::Id id);  // what it is waiting for
  // For a binding that exists already, and goes on trying if the kernel refuses it.
  void keep(const cm::Endpoint& end, const cm::Reservation& held);
  void release(cm::Id id, ClientId program);
  // Whether the kernel still holds a port that this program has given up.
  bool is_releasing(ClientId program) const { return commands_.releases().contains(program); }
  bool serves(cm::Id id) const { return users_.contains(id); }

  const Claim* find(Key key) const { return claims_.find(key); }
  bool is_awaited(Key key) const;  // by a call, which will hear of its failure
  void answered(const Command& command, int error);
  void lose(Key key, bool must_destroy);
  bool take_verdicts() { return std::exchange(has_verdicts_, false); }  // whether a wait may be over
  bool take_freed_port() { return commands_.take_freed_port(); }        // the same after cm::kPortEnding

  void retry();
  Instant next_deadline() const { return refused_.empty() && excluded_.empty() ? Instant::max() : retry_at_; }

  void check(Flaws& flaws, const std::set<Key>& spoiled);
  void link();
  const std::map<Key, Claim>& all() const { return claims_.all(); }
  static Command command_for(Verb verb, Key key, const Claim& claim, uid_t user = kNobody);

 private:
  struct User {
    std::vector<Place> places;
    bool listens = false;
    uint8_t qp_type = 0;
    uid_t uid = 0;
    std::optional<uint8_t> tos{};

    bool is_native() const { return places.front().family == Place::Native; }
    bool listens_at(const Place& place) const {
      return listens && (place.family == Place::Native) == is_native();
    }
    bool operator==(const User&) const = default;
  };
  struct Need {
    size_t users = 0, listeners = 0;
    uint8_t qp_type = 0;  // these two are of the first
    uid_t uid = 0;
    std::optional<uint8_t> tos{};  // of the latest listener that has one
  };

  static User user_for(const cm::Endpoint& end, const cm::Reservation& wanted);
  void set(cm::Id id, const std::optional<User>& user, ClientId released_by = kNoClient);
  void count(const User& user, int change);
  bool mixes_families(const User& user) const;
  bool is_guarded(const Place& place) const;
  void keep(cm::Id id, const User& user);
  bool has_wildcard(const Place& family) const;
  bool is_shared(const Place& family) const;
  Place cover_of(const Place& place) const;
  bool is_met(const User& user) const;
  bool needs_listen(const User& user) const;
  bool waits_at(cm::Id id, const Place& place) const;
  void settle(const Place& place, ClientId released_by = kNoClient);
  void drop(const Place& place, uid_t user, ClientId released_by = kNoClient);
  void fail(const Place& place, cm::Status status);

  SavedMap<Claim> claims_;
  Commands& commands_;
  cm::Numbers& numbers_;
  const Instant& now_;
  Device* device_ = nullptr;
  std::map<Place, Key> keys_;
  std::map<cm::Id, User> users_;
  std::map<Place, Need> needs_, needs_of_family_;
  std::map<cm::Id, std::optional<User>> waiting_;  // with what each had before
  std::map<cm::Id, std::pair<User, cm::Status>> verdicts_;
  std::set<Place> refused_;
  std::map<cm::Id, User> excluded_;  // bindings that exist, and wait until they mix no families
  Instant retry_at_{};
  bool has_verdicts_ = false;
};

}  // namespace madmux::kernel
