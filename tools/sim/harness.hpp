#pragma once

// What all the scripts of one run share.

#include <cstdio>
#include <random>

#include "tools/sim/scheduler.hpp"

namespace madmux::sim {

struct Settings {
  std::string guest_socket{};
  std::string wire_socket{};
  std::string device{};
  unsigned port = 0;
  std::string capture_file{};  // to write
  std::map<Gid, Gid> address_map{};
  Wait timeout = std::chrono::seconds(10);
  uint64_t seed = std::random_device{}();
  bool quiet = false;
  bool only_check = false;

  bool has_fabric() const { return !wire_socket.empty() || !device.empty(); }
};

class Harness {
 public:
  explicit Harness(const Settings& given);

  // A kernel remembers comm IDs and QPNs for a while, so each run starts from others, whatever its seed.
  uint32_t new_comm_id() { return next_id_++; }
  bool is_recording() const { return capture_ != nullptr; }
  void record(const Envelope& envelope);

  const Settings& settings;
  Scheduler scheduler;
  std::unique_ptr<Fabric> fabric;  // null without --wire or --device

 private:
  void write(const std::string& bytes);

  std::unique_ptr<FILE, int (*)(FILE*)> capture_{nullptr, std::fclose};
  uint32_t next_id_ = std::random_device{}() >> 1 | 1;
};

}  // namespace madmux::sim
