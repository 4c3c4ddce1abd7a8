#pragma once

#include <set>

#include "src/core/common/saved_map.hpp"
#include "src/core/programs/endpoint.hpp"

namespace madmux::cm {

// One socket of a program, which owns IDs.
struct Context {
  library::Key key{};
  library::ContextRole role = library::ContextRole::Program;
  Credentials credentials{};
  Instant since{};
  bool closing = false;
  // Protocol 1: kept until the next call, which may give it back. If it is a request, `taken_from` is its
  // listener.
  uint64_t taken_event = 0;
  Id taken_from = 0;
  Charge hold{};

  Account& account() const { return hold.account(); }
  static void members(auto& io, auto& self) {
    auto& who = self.credentials;
    io(self.key.token, self.role, who.process.pid, who.process.start_ticks, who.uid, self.since);
    io(self.closing, self.taken_event, self.taken_from, saved_groups(who));
    io(who.lowest_port, who.is_invited, who.is_heritable);
  }
};

// None of these may call back.
class ContextEvents {
 public:
  virtual ~ContextEvents() = default;

  virtual void events_waiting(ClientId context) = 0;  // or have been withdrawn; not for each one
  virtual void context_closed(ClientId context) = 0;
  virtual void refused(Reason reason, const Context& context) = 0;
};

// A context that is closing cannot be found any more, and stays until its last ID has been destroyed.
class Contexts {
 public:
  Contexts(SavedTables& tables, Accounts& accounts, ContextEvents& events)
      : contexts_(tables, Table::Context),
        elsewhere_(tables, Table::Elsewhere),
        accounts_(accounts),
        events_(events) {}

  void open(const library::Key& key, library::ContextRole role, Credentials who, Instant now);
  void begin_closing(ClientId id);
  // The newest, so that a small context is not kept waiting by a large one that began earlier.
  ClientId next_closing() const { return closing_.empty() ? kNoClient : *closing_.rbegin(); }
  void erase(ClientId id);

  const Context* find(ClientId id) const;
  const Context* find(const library::Key& key, library::ContextRole role) const;
  const Context* find_heritable(const library::Key& key) const;
  const Context& at(ClientId id) const { return contexts_.at(id); }
  const std::map<ClientId, Context>& all() const { return contexts_.all(); }

  void set_elsewhere(ClientId id, bool is_elsewhere);
  void remember_taken(ClientId id, uint64_t event, Id listener);
  Status refuse(ClientId id, Reason reason, Status status = MADMUX_E_LIMIT);
  // The error for an ID that could not be added.
  Status no_room_for(ClientId id) const {
    return at(id).account().is_shut_out() ? MADMUX_E_DENIED : MADMUX_E_LIMIT;
  }
  Status check_may_create(ClientId id) {
    return at(id).credentials.is_invited ? refuse(id, Reason::UserForbidden, MADMUX_E_DENIED) : 0;
  }
  bool link();

 private:
  struct Mark {
    static void members(auto&, auto&) {}
  };

  SavedMap<Context> contexts_;
  SavedMap<Mark> elsewhere_;  // the contexts of other network namespaces
  Accounts& accounts_;
  ContextEvents& events_;
  std::set<ClientId> closing_;
};

}  // namespace madmux::cm
