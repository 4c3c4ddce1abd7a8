#pragma once

#include <set>

#include "src/core/common/failure.hpp"
#include "src/core/common/saved_map.hpp"
#include "src/core/programs/endpoint.hpp"

namespace madmux::cm {

// What a context's socket is for. Saved state holds these values.
enum class Role : uint8_t {
  Program,       // carries a process's calls
  HandOff,       // only holds an exported ID
  EventChannel,  // owns the IDs of one librdmacm event channel, and carries their events
  Door,          // owns nothing: the children of a fork() reach the daemon through it
};

// One socket. Its IDs belong to whoever holds the other end, and end when the last copy of that is closed.
struct Context {
  ClientId id = kNoClient;
  Role role = Role::Program;
  Credentials credentials{};
  Instant since{};
  ClientId opener = kNoClient;  // the program that passed the socket in
  uint64_t cookie = 0;          // SO_COOKIE of the other end, which an Import has to show
  bool closing = false;
  bool is_migrated = false;  // from format 1 or 2, whose sockets ended with the daemon
  Charge hold{};

  // Such a context is no client by itself: it uses its opener's account, and keeps its opener from ending.
  bool is_dependent() const { return role == Role::EventChannel || role == Role::Door; }
  ClientId client() const { return is_dependent() ? opener : id; }
  Account& account() const { return hold.account(); }

  ClientId subject() const { return is_dependent() ? opener : kNoClient; }
  static void members(auto& io, auto& self) {
    if constexpr (std::is_same_v<decltype(io), Decoder&>) {
      if (io.version() <= 2) return self.read_format2(io);
    }
    auto& who = self.credentials;
    io(self.role, who.process.pid, who.process.start_ticks, who.uid, self.since, self.opener, self.cookie);
    io(self.closing, self.is_migrated, who.low_ports.end, who.low_ports.has_capability, who.is_invited);
    io(saved_groups(who));
  }
  // Formats 1 and 2 begin alike.
  void read_old_head(Decoder& in);
  void read_format2(Decoder& in);
};

// None of these may call back.
class ContextEvents {
 public:
  virtual ~ContextEvents() = default;

  virtual void events_waiting(ClientId context) = 0;  // or have been withdrawn; not for each one
  virtual void context_closed(ClientId context) = 0;
  virtual void refused(Reason reason, const Context& context) = 0;
  // For the operator. The second is for a request that the kernel's CM has passed on, and that gets no ID.
  virtual void attempt_failed(const Attempt& /*attempt*/, const Failure& /*failure*/) {}
  virtual void request_refused(const Attempt& /*attempt*/, Reason /*reason*/) {}
};

// A context that is closing cannot be found any more, and stays until its last ID has been destroyed.
class Contexts {
 public:
  Contexts(SavedTables& tables, Accounts& accounts, ContextEvents& events)
      : contexts_(tables, Table::Context),
        elsewhere_(tables, Table::Elsewhere),
        accounts_(accounts),
        events_(events) {}

  void open(Context context);
  void begin_closing(ClientId id, bool is_announced = true);
  bool has_closing() const { return !closing_.empty(); }
  // In rotation among clients, so that a small one does not wait for a large one. An opener is its client's
  // last.
  ClientId next_closing();
  const Context* find_closing(ClientId id) const;
  void erase(ClientId id);
  bool take_verdicts() { return std::exchange(has_verdicts_, false); }  // whether an event channel has gone

  const Context* find(ClientId id) const;
  // The caller itself if `event_channel` is 0, or else that one, if the caller has opened it. Null otherwise.
  const Context* find_own(ClientId caller, ClientId event_channel) const;
  bool may_act_for(ClientId caller, ClientId owner) const {
    return owner == caller || find_own(caller, owner);
  }
  const std::set<ClientId>& dependents_of(ClientId opener) const { return value_in(dependents_, opener); }
  const Context& at(ClientId id) const { return contexts_.at(id); }
  const std::map<ClientId, Context>& all() const { return contexts_.all(); }

  Status refuse(ClientId id, Reason reason, Status status = MADMUX_E_LIMIT);
  void report_failure(const Endpoint& end, const Failure& failure) const {
    report_failure(end, end, failure);
  }
  void report_failure(const Endpoint& end, const Resolution& way, const Failure& failure) const;
  void report_refusal(const Attempt& request, Reason reason) const {
    events_.request_refused(request, reason);
  }
  // The error for an ID that could not be added.
  Status no_room_for(ClientId id) const {
    return at(id).account().is_shut_out() ? MADMUX_E_DENIED : MADMUX_E_LIMIT;
  }
  Status check_may_create(ClientId id) {
    return at(id).credentials.is_invited ? refuse(id, Reason::UserForbidden, MADMUX_E_DENIED) : 0;
  }
  void check(Flaws& flaws, ClientId next_client);
  void link();

 private:
  struct Mark {
    static void members(auto&, auto&) {}
  };

  void index(Context& context);

  SavedMap<Context> contexts_;
  SavedMap<Mark> elsewhere_;  // the contexts of other network namespaces
  Accounts& accounts_;
  ContextEvents& events_;
  std::set<std::pair<ClientId, ClientId>> closing_;  // by client
  ClientId last_served_ = kNoClient;
  std::map<ClientId, std::set<ClientId>> dependents_;  // by opener; none is empty or closing
  bool has_verdicts_ = false;
};

}  // namespace madmux::cm
