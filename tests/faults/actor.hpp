#pragma once

#include "tests/faults/world.hpp"

namespace madmux::faults {

class Host;

constexpr uint16_t kFirstServicePort = 7000, kServicePorts = 3;

// Something that speaks CM: a daemon's guest, or else a machine of its own on the fabric.
class Actor {
 public:
  Actor(World& world, Host* its_host, std::vector<Gid> its_gids);
  virtual ~Actor() = default;

  virtual void act() = 0;  // does one thing of its own accord
  virtual void read(const Letter& letter) = 0;
  virtual bool is_honest() const = 0;
  // It never gives two connections one ID, so a MAD for the wrong one is not its own fault.
  virtual bool has_fresh_ids() const { return false; }
  virtual void data_arrived(uint32_t /*qpn*/, uint64_t /*connection*/) {}
  virtual void ended_by_operator(uint32_t /*id*/) {}

  Host* const host;
  const std::vector<Gid> gids;
  const uint64_t guid;
  const std::string name;
  ClientId client = kNoClient;
  bool alive = true;
  // Its socket, which keeps order.
  size_t unread = 0;
  Instant reads_at{};

 protected:
  bool send(const Letter& letter);  // false if no daemon took it
  Mad make_request(Kind kind, uint32_t id, const Gid& from, const Gid& to);

  World& world_;
};

}  // namespace madmux::faults
