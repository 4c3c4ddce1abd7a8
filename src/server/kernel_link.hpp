#pragma once

#include <list>

#include "src/base/event_loop.hpp"
#include "src/core/core.hpp"
#include "src/kernel_cm/command_pool.hpp"
#include "src/kernel_cm/event_channel.hpp"
#include "src/kernel_cm/rdma_netlink.hpp"
#include "src/server/kernel_trace.hpp"

namespace madmux {

// What the main thread has opened, and has seen to it that it outlives the daemon.
struct KernelFiles {
  std::shared_ptr<kernel::Receipts> receipts{};
  std::shared_ptr<const kernel::EventChannel> channel{};
  std::shared_ptr<const std::vector<UniqueFd>> earlier{};  // channels
  std::shared_ptr<kernel::RdmaNetlink> netlink{};
};

// The worker's side of the kernel's CM: it reads events, and has the core's commands carried out elsewhere.
class KernelLink : private kernel::Device {
 public:
  // `on_adopted` says that the earlier channels hold nothing any more that is wanted.
  KernelLink(EventLoop& loop, Mailbox& mailbox, Core& core, const KernelFiles& files,
             const std::chrono::seconds& return_timeout, const KernelTap& tap,
             std::function<void()> on_adopted);

  // Each returns when it must run again. The second comes at the end of a turn of the loop.
  Instant advance(Instant now);
  Instant start_commands(Instant now) { return pool_.advance(now); }

 private:
  struct Parked {
    kernel::Answer answer;
    Instant deadline;
  };

  kernel::Number create(kernel::Key key, uint16_t port_space, uint8_t qp_type) override {
    return files_.channel->create(key, port_space, qp_type);
  }
  bool is_withdrawn(kernel::Number number) override { return files_.channel->is_withdrawn(number); }
  void submit(uint64_t serial, const kernel::Command& command) override;

  bool has_room_for_events() const;
  void read_events();
  void take_answers();
  bool is_on_known_port(const kernel::Answer& answer) const;
  Instant note_programs(Instant now);
  void pass_on(const kernel::Answer& answer, Instant now);

  Core& core_;
  KernelFiles files_;
  const std::chrono::seconds& return_timeout_;
  const KernelTap& tap_;
  std::function<void()> on_adopted_;
  kernel::CommandPool pool_;
  FdWatch watch_;
  std::list<Parked> parked_;             // requests on a port that the main thread has yet to see
  std::pair<size_t, ClientId> noted_{};  // the number of contexts, and the newest
  Instant next_note_{};
};

}  // namespace madmux
