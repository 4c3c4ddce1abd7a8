#pragma once

// The daemon's core on virtual time, as its clients and its one port see it. Only host.cpp knows how the core
// is put together, so the tests hold for any shape of it.

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "src/core/common/ports.hpp"
#include "src/core/kernel/paths.hpp"
#include "tests/support/speaker.hpp"
#include "tests/unit/cm/fake_kernel.hpp"

namespace madmux::cm_test {

using test::Call;
using test::Reply;
using Time = std::chrono::nanoseconds;

constexpr uint64_t kHostGuid = 0x4057;
constexpr uint64_t kFabric = 0;     // in place of a guest
constexpr int kWaitsForKernel = 1;  // in place of a call's error, while the kernel is stalled
constexpr int kWaitsForPort = 2;    // likewise, while an ending connection holds the port

struct HostLimits {
  size_t ids_per_context = 1000, ids = 10'000, queued_mads = 100;
};

struct Output {
  uint64_t receiver;  // a guest, or kFabric
  Envelope envelope;
};

// Each action returns once all that is due at the present time has been done.
class Host {
 public:
  explicit Host(HostLimits limits);
  ~Host();

  // Port 1 of rxe0, with these RoCE v2 addresses on eth0, whose MTU is 1500.
  void set_port(bool open, const std::vector<Gid>& addresses);
  void set_port(const PortInfo& port);
  void set_port(const PortInfo& port, const std::string& other_device);  // which is forgotten at a restart
  void set_quota(uint32_t uid, size_t connections);

  uint64_t open_context(uint32_t uid);
  void close_context(uint64_t context);
  void begin_to_close(uint64_t context);  // takes one turn of the loop, and leaves the rest undone
  void abandon_context(uint64_t context);
  bool is_open(uint64_t context) const;

  // One datagram. It gives the answer to its last call, or MADMUX_E_LOST if the daemon has hung up.
  Reply call(uint64_t context, const std::vector<Call>& calls);
  Reply repeat(uint64_t context);  // the last datagram, as a daemon that was killed leaves it in the socket
  Reply repeat_after_farewell(uint64_t context);  // of a program that has died meanwhile
  bool take_freed_port();
  // What has come on a program's or an event channel's socket. It has the events of this run alone.
  test::Speaker& socket(uint64_t context);
  // The contexts that were given a passed socket since this was last asked.
  std::vector<uint64_t> take_adoptions();
  void refuse_next_socket(int error);
  void neighbour_found(uint32_t netdev, const Gid& neighbour);

  uint64_t add_guest(uint32_t uid);
  bool register_gid(uint64_t guest, const Gid& gid);
  void remove_guest(uint64_t guest);

  void send(uint64_t sender, const Envelope& envelope);    // from a guest, or kFabric
  void send_together(const std::function<void()>& sends);  // as in one read from the port
  std::vector<Output> take_outputs();

  void answer_paths(std::function<kernel::PathAnswer(const kernel::PathQuery&)> answer);
  // For each join that the daemon asks for: an errno, or else the group's LID as a negative number.
  void answer_joins(std::function<int()> answer);
  void lose_groups();  // to a new subnet manager
  void neighbour_moved(const Gid& neighbour, uint64_t from, uint64_t to, Time ago);
  FakeKernel& use_kernel();
  void from_kernel(const kernel::CmEvent& event);
  std::string take_kernel_commands();

  Time now() const;
  // Goes on to the next timer. False if there is none until `limit`, which is the time then.
  bool step(Time limit);
  void stall(Time time);  // no timer runs meanwhile

  // As after a kill: only the saved records are left, and the sockets.
  void restart(Time down = {});
  // Whether the daemon is still telling the peer of a connection that has lost its owner.
  bool has_orphans() const;
  size_t routes() const;

  uint64_t drops(std::string_view reason) const;  // both since the first start
  uint64_t refusals(std::string_view reason) const;
  // No context, ID or route is left, in the tables or the saved records, and no user is charged.
  bool is_empty() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace madmux::cm_test
