#pragma once

#include <cerrno>
#include <deque>
#include <set>

#include "src/core/kernel/device.hpp"
#include "src/core/programs/handshake.hpp"

namespace madmux::kernel {

struct PathQuery {
  cm::Address local{}, remote{};
  uint16_t port_space = MADMUX_PS_TCP;
  std::optional<uint8_t> tos{};
  // Linux announces no change of a default, so a program that starts after one gets no earlier answer.
  ClientId asker = kNoClient;
  // If not 0, the answer must be for this port. Where two devices have an address, the kernel takes the
  // older.
  uint64_t node_guid = 0;
  uint8_t port_number = 0;
  enum Step : uint8_t { Class, Address, Route } step = Class;  // how much is asked
  uint32_t flow_info = 0;                                      // of the source, in host order
  uint16_t pkey = 0;                                           // these two are for AF_IB addresses
  uint64_t service_id = 0;

  auto operator<=>(const PathQuery&) const = default;
};

struct PathAnswer {
  enum Outcome : uint8_t { NoKernelCm, NotFound, Found };
  Outcome outcome = NoKernelCm;
  madmux_path path{};
  uint32_t error = ETIMEDOUT;  // why it was not found
};

// What only the kernel's CM knows of a path, which it tells also for a device that the daemon holds: on
// InfiniBand the subnet administrator's record, and on RoCE the default class, and a class's SL.
// Nothing here is saved, since a call that waits for an answer is made again after a restart.
class Paths {
 public:
  explicit Paths(const Instant& now) : now_(now) {}

  // Until then there is no kernel to ask.
  void start() { has_kernel_ = true; }
  // Completes a resolution that has its port and addresses. Gives cm::kLater until the kernel has answered.
  cm::Status complete(const cm::Endpoint& end, const library::ResolveBody& wish, const PortInfo& port,
                      cm::Resolution& found);
  // The path's class and SL, for this TOS or the port's default. Likewise.
  cm::Status choose_class(const cm::Endpoint& end, std::optional<uint8_t> tos, const PortInfo& port,
                          cm::Resolution& way);

  std::vector<PathQuery> take_queries();
  // Gives the IDs whose Resolve did not wait for it.
  std::set<cm::Id> answered(const PathQuery& query, const PathAnswer& answer, Instant now);
  void forget_classes();                                                // the host's default has changed
  bool take_verdicts() { return std::exchange(has_verdicts_, false); }  // whether a wait may be over

 private:
  struct Open {
    uid_t payer = 0;
    std::set<cm::Id> askers{};  // whose Resolve did not wait
  };

  std::optional<PathAnswer> ask(const cm::Endpoint& end, const PathQuery& query);
  std::optional<PathAnswer> ask_about_port(const cm::Endpoint& end, std::optional<uint8_t> tos,
                                           const PortInfo& port, const cm::Resolution& way);
  cm::Status find_peer(const cm::Endpoint& end, const PortInfo& port, cm::Resolution& found);
  cm::Status find_record(const cm::Endpoint& end, const library::ResolveBody& wish, const PortInfo& port,
                         cm::Resolution& found);

  const Instant& now_;
  bool has_kernel_ = false, has_verdicts_ = false;
  std::map<PathQuery, std::optional<PathAnswer>> answers_;  // empty while the kernel looks
  std::map<PathQuery, Open> open_;
  std::map<uid_t, size_t> open_by_user_;
  std::deque<std::pair<Instant, PathQuery>> expiries_;
  std::vector<PathQuery> queries_, failures_;
};

}  // namespace madmux::kernel
