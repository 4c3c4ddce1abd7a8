#pragma once

#include <set>

#include "tests/faults/actor.hpp"

namespace madmux::faults {

// An honest CM that behaves as Linux's does, under an application that connects, accepts, refuses, dawdles
// and disconnects at random. It shares no logic with the daemon.
class ModelCm : public Actor {
 public:
  enum class State { ReqSent, ReqReceived, RepSent, RepReceived, Established, DreqSent, SidrSent };
  struct Connection {
    uint64_t serial = 0;
    State state{};
    bool passive = false;
    Gid gid{}, peer_gid{};
    uint32_t id = 0, qpn = 0, peer_id = 0, peer_qpn = 0;
    uint64_t peer_guid = 0;
    Mad request{}, repeated{};
    int tries_left = 0;
    Duration each_try{};
    uint64_t timer = 0;
    bool got_mra = false, is_heard = false, ended_by_operator = false;
    unsigned daemon_run = 0;
    Actor* peer = nullptr;
    uint64_t peer_serial = 0;
  };

  // IDs count up from `first_id`, or else the lowest that is free is used again.
  ModelCm(World& world, Host* its_host, std::vector<Gid> its_gids, uint32_t first_id, bool reuses_ids);

  void act() override;
  void read(const Letter& letter) override;
  bool is_honest() const override { return true; }
  bool has_fresh_ids() const override { return !reuses_ids_; }
  void data_arrived(uint32_t qpn, uint64_t serial) override;
  void ended_by_operator(uint32_t id) override;

  uint32_t connect(Kind kind, const Gid& from, const Gid& to);
  void close(uint32_t id);
  void close_all();
  void become_obliging() { obliging_ = true; }  // accepts everything at once from now on
  const std::map<uint32_t, Connection>& connections() const { return connections_; }
  // Whether it gave up this ID and its daemon had no way to know.
  bool left_unheard(uint32_t id) const { return unheard_.contains(id); }

 protected:
  // Here a kernel asks and tells its user. `cause` is the peer's last message, if there is one.
  virtual void await_decision(Connection& connection, const Mad& /*mad*/) {
    set_timer(connection, thinking_time());
  }
  virtual void establish(Connection& connection);
  virtual void ended(const Connection& /*connection*/, const Mad* /*cause*/) {}

  Connection& open(State state, const Gid& gid, const Gid& peer_gid, const Mad& request);
  void forget(Connection& connection, const Mad* cause = nullptr);
  Mad message(const Connection& connection, Kind kind) const;
  bool say(const Connection& connection, const Mad& mad);
  void answer(const Letter& letter, const Mad& mad);
  void say_until_answered(Connection& connection, State state, const Mad& mad);

  std::map<uint32_t, Connection> connections_;

 private:
  void set_timer(Connection& connection, Duration delay);
  void on_timer(Connection& connection);
  void decide(Connection& connection);
  Duration thinking_time() {
    return obliging_ ? 1ms : world_.random.up_to(world_.random.percent(10) ? 5min : 2s);
  }

  Connection* match(Kind kind, const Mad& mad);
  bool is_meant_for(const Connection& connection, const Letter& letter) const;
  void read_request(const Letter& letter);
  void read_reply(Connection& connection, const Letter& letter);
  unsigned daemon_run() const;

  const uint32_t first_id_;
  const bool reuses_ids_;
  uint32_t next_id_;
  bool obliging_ = false;
  std::set<uint32_t> unheard_;
};

}  // namespace madmux::faults
