#pragma once

#include <set>

#include "proto/cm.hpp"
#include "src/core/common/saved_map.hpp"
#include "src/core/programs/ids.hpp"

namespace madmux::cm {

// One end of a connection, as the two messages name it. Zero until its message exists.
struct QpName {
  uint64_t ca_guid = 0;
  uint32_t qpn = 0;

  auto operator<=>(const QpName&) const = default;
};

// One ID's connection or SIDR exchange. All that the two ends have agreed is in their two messages.
struct Connection {
  const Endpoint* end = nullptr;
  State state = State::Resolved;
  Mad request{}, reply{};
  uint32_t comm_id = 0, peer_comm_id = 0;
  uint64_t dreq_tid = 0;    // of the DREQ that waits for its answer
  uint8_t sends = 0;        // of the message that is being retried
  uint8_t mra_timeout = 0;  // 0 until the peer asks for more time
  Instant deadline = Instant::max();
  Duration saved_time{};  // by early repeats, against Linux's timer. The later repeats spend it.

  bool has_reply() const { return kind_of(reply).has_value(); }
  bool awaits_answer() const {
    return state == State::Connecting || state == State::Accepted || state == State::Disconnecting;
  }
  QpName sender_of(const Mad& mad) const;
  QpName own_qp() const { return sender_of(end->passive ? reply : request); }
  QpName peer_qp() const { return sender_of(end->passive ? request : reply); }

  static void members(auto& io, auto& self) {
    io(self.state, self.request, self.reply, self.comm_id, self.peer_comm_id);
    io(self.dreq_tid, self.sends, self.mra_timeout, self.deadline);
    if (io.version() >= 4) io(self.saved_time);
  }
};

// Holds the connections, and keeps their indexes and timers in step. Look-ups find only the live ones.
class ConnectionTable {
 public:
  explicit ConnectionTable(SavedTables& tables) : connections_(tables, Table::Connection) {}

  const Connection& add(const Connection& connection);
  template <typename Change>
  void update(const Connection& connection, Change change) {
    const Keys before = keys_of(connection);
    change(connections_.edit(connection.end->id));
    reindex(connection, before);
  }
  void erase(const Endpoint& end) { connections_.erase(end.id); }  // it must be closed

  const Connection* of(const Endpoint& end) const { return connections_.find(end.id); }
  const std::map<Id, Connection>& all() const { return connections_.all(); }
  const Connection* by_comm_id(uint32_t id) const { return first_of(by_comm_id_, id); }
  const Connection* by_requester(bool sidr, uint32_t id) const { return first_of(by_requester_, {sidr, id}); }
  const Connection* by_own_qp(const QpName& qp) const { return first_of(by_own_qp_, qp); }
  const Connection* by_peer_qp(const QpName& qp) const { return first_of(by_peer_qp_, qp); }
  Instant next_deadline() const { return timers_.empty() ? Instant::max() : timers_.begin()->first; }
  const Connection& next_due() const { return connections_.at(timers_.begin()->second); }
  void check(Flaws& flaws, const Ids& ids);
  void link();

 private:
  template <typename Key>
  using Index = std::set<std::pair<Key, Id>>;
  template <typename Key>
  const Connection* first_of(const Index<Key>& index, const Key& key) const {
    const auto found = index.lower_bound({key, 0});
    return found != index.end() && found->first == key ? &connections_.at(found->second) : nullptr;
  }
  // Under which a connection is in each index, if it is.
  struct Keys {
    std::optional<Instant> deadline;
    std::optional<uint32_t> comm_id;
    std::optional<std::pair<bool, uint32_t>> requester;
    std::optional<QpName> own_qp, peer_qp;
  };
  static Keys keys_of(const Connection& connection);
  void reindex(const Connection& connection, const Keys& before);

  SavedMap<Connection> connections_;
  Index<uint32_t> by_comm_id_;
  Index<std::pair<bool, uint32_t>> by_requester_;  // SIDR or not, and the peer's comm ID
  Index<QpName> by_own_qp_, by_peer_qp_;
  Index<Instant> timers_;
};

}  // namespace madmux::cm
