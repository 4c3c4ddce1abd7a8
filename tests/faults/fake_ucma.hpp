#pragma once

#include "src/core/core.hpp"
#include "src/core/kernel/schedule.hpp"
#include "tests/faults/world.hpp"

namespace madmux::faults {

// Linux's /dev/infiniband/rdma_cm, with its IDs, ports and event channels, and the server's part between it
// and the core. Its user says when each step happens, and what the peers do. It checks
//   ownership   a command reaches the kernel ID that it was meant for, although numbers are reused at once
//   restart     no command is carried out twice, and no ID ends with an earlier run's event channel
class FakeUcma : public kernel::Device {
 public:
  using Job = kernel::Schedule::Job;
  using Number = kernel::Number;
  static constexpr uint32_t kDeviceIndex = 7;
  static constexpr uint8_t kDefaultTos = 106;

  enum class State { Idle, Bound, Listening, AddressResolved, RouteResolved, Connecting };
  struct Id {
    kernel::Key uid = 0;  // a request has none, and so gets no events, until it is accepted
    uint16_t port_space = 0;
    uint8_t qp_type = 0, tos = kDefaultTos;
    State state = State::Idle;
    unsigned channel = 0;
    bool has_port = false;  // that it has asked for
    cm::Address local{}, remote{};
    std::set<kernel::Key> keys{};  // under which the core has used it
  };

  Number create(kernel::Key key, uint16_t port_space, uint8_t qp_type) override;
  void submit(uint64_t serial, const kernel::Command& command) override { schedule_.add({serial, command}); }
  bool is_withdrawn(Number number) override { return !has_peer(number); }

  // The pool's threads. An `error` comes in the place of the command's effect, if it is one that can fail.
  bool can_start() const { return schedule_.has_next(); }
  const Job& start_next();
  const std::map<uint64_t, Job>& running() const { return running_; }
  void carry_out(uint64_t serial, int error = 0);

  // The worker. The first two give false if there was nothing to do.
  bool read_event(Core& core, Instant now);
  bool take_answers(Core& core, Instant now);
  void resume(Core& core, Instant now, bool keeps_channels);  // in a new run

  // The peers.
  void post(Number number, kernel::CmEvent event);
  Number post_request(Number listener, const cm::Address& local, const cm::Address& remote,
                      const madmux_conn_params& params);
  std::optional<Number> listener_for(uint64_t service_id, const Gid& local) const;
  const std::map<Number, Id>& ids() const { return ids_; }

 protected:
  virtual bool daemon_runs() const { return true; }  // it may be killed in any turn of the core
  virtual bool has_peer(Number /*number*/) const { return true; }
  // Connect, Destroy and all that lie between. Gives 0 or an errno.
  virtual int tell_peer(Number /*number*/, const kernel::Command& /*command*/) { return 0; }
  virtual void event_posted() {}

 private:
  static constexpr size_t kThreads = 12;

  Number add(Id id);
  int apply(const kernel::Command& command, kernel::Facts& facts);
  int check_port(const Id& wanted, bool listens) const;
  int resolve_address(Id& id, const kernel::Command& command);
  void describe(Number number, kernel::Facts& facts) const;
  void destroy(Number number);
  void check_key(Id& id, const kernel::Command& command);
  void close_earlier_channels(bool are_adopted);

  std::map<Number, Id> ids_;
  std::list<std::pair<Number, kernel::CmEvent>> events_;  // each is on the channel of that ID
  unsigned channel_ = 0;
  bool has_earlier_channels_ = false;
  uint64_t event_serials_ = 0;
  uint16_t next_port_ = 61'000;

  kernel::Schedule schedule_{kThreads};
  std::map<uint64_t, Job> running_;
  std::vector<kernel::Answer> answers_;
  kernel::PreviousRun remains_;
  std::set<uint64_t> ever_done_;
  std::set<kernel::Key> ever_used_;
};

}  // namespace madmux::faults
