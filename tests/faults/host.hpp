#pragma once

#include <deque>
#include <memory>

#include "src/server/intake.hpp"
#include "tests/faults/checker.hpp"
#include "tests/faults/disk.hpp"
#include "tests/faults/model_kernel.hpp"
#include "tests/faults/program.hpp"
#include "tests/faults/send_watch.hpp"
#include "tests/support/core_in_memory.hpp"

namespace madmux::faults {

// One daemon: the real core and its saved records, with the server's part played on virtual
// time. Everything that goes in or comes out passes the checker.
class Host : public test::QuietOutputs, private test::MemoryRecords {
 public:
  // `own_gids` are its programs': one IPv4, then one IPv6. A daemon `by_kernel` holds no device, and has no
  // guests.
  Host(World& world, std::vector<Gid> guest_gids, std::vector<Gid> own_gids, const HostLimits& limits,
       bool by_kernel);

  void attach(Actor& guest);
  void detach(Actor& guest);
  bool register_for(Actor& guest, const Gid& gid);
  bool unregister_for(Actor& guest, const Gid& gid);
  bool send(const Actor& guest, const Letter& letter);
  void disconnect_any();

  // host_programs.cpp. Attaching and opening need a daemon that is up.
  void attach(Program& program);
  void detach(Program& program);
  void close_context(ClientId context);
  struct Datagram {
    library::Bytes bytes;
    uint64_t cookie = 0;  // of the descriptor that goes with it
  };
  void send(ClientId program, Datagram datagram);  // returns once its answers have been written
  std::vector<library::Bytes> read_socket(ClientId context) { return std::exchange(written_[context], {}); }
  bool keeps_socket_of(ClientId context) const { return kept_.contains(context); }
  void check_refusal(ClientId program) const { checker_.refused(*core, program); }
  void find_neighbour(const Gid& neighbour);
  Program* any_program();
  bool waits_for_destroys(uid_t user) const {
    return core->kernel().commands().destroys_of(user) >= limits_.connections_per_client;
  }
  bool has_connection(uint32_t qpn) const;
  uint64_t peer_guid_in_kernel(madmux_id id) const;  // which the kernel does not tell
  void check_listeners() const;

  ModelKernel* kernel() { return kernel_ ? &*kernel_ : nullptr; }
  void in_kernel(const std::function<bool()>& work);  // if the daemon runs; `work` says whether there was any

  // The daemon dies after saving this many more records, even in the middle of handling a MAD.
  void kill_after(unsigned records) { records_left_ = records + 1; }
  void spare() { records_left_ = 0; }
  // For that long it runs no timer, and MADs wait in its sockets.
  void stall(Duration time);
  void trouble_storage();
  unsigned run() const { return run_; }
  bool is_up() const { return up_; }

  Actor* owner_of(const Gid& gid) const { return checker_.owner_of(gid); }
  const Actor* guest(ClientId client) const;
  const std::vector<Gid>& own_gids() const { return own_gids_; }
  uint64_t guid() const { return port_.node_guid; }
  const Router& router() const { return core->router(); }
  void check_empty();

 private:
  using RecordName = std::pair<Table, uint64_t>;
  using RecordValue = std::optional<std::vector<uint8_t>>;  // unset to erase

  Refusal deliver(ClientId receiver, const Envelope& envelope, ClientId sender) override;
  Refusal transmit(PortId port, const Envelope& envelope, ClientId sender) override;
  void observe(const Observation& observation) override;
  void events_waiting(ClientId context) override { due_.insert(context); }

  void begin_batch() override;
  void end_batch() override;
  void put(Table table, uint64_t key, std::span<const uint8_t> value) override;
  void erase(Table table, uint64_t key) override { save({table, key}, std::nullopt); }

  void admit(Actor& guest);
  void cm_turn(const std::function<void()>& turn);
  library::Verdict call(ClientId program, const library::Passed& passed);
  bool serve(ClientId program);
  void maybe_die();
  void write_to_sockets();
  void resume_programs();
  void receive(const Letter& letter);
  void route(const Letter& letter, const Actor* guest);
  void save(const RecordName& name, RecordValue value);
  void store(const RecordName& name, RecordValue value);
  void start();
  void see_who_returns();
  void end_step();
  void read_backlog(unsigned stall);

  World& world_;
  const std::string name_;
  const HostLimits limits_;
  const std::vector<Gid> own_gids_;
  PortInfo port_;
  Checker checker_;
  std::optional<ModelKernel> kernel_;
  SendWatch send_watch_;
  std::optional<Disk> disk_;                             // for one host in three, as it takes time
  std::deque<std::pair<Letter, const Actor*>> backlog_;  // from a guest, or else the fabric
  std::optional<Intake> catching_up_;                    // from a stall until the backlog is read
  std::vector<Actor*> newcomers_;                        // that came while the daemon was down
  std::map<ClientId, Actor*> guests_;
  std::map<ClientId, Program*> programs_;
  // The sockets, which outlast a kill.
  std::set<ClientId> kept_, hung_up_;
  std::map<ClientId, Datagram> unconsumed_;
  std::map<ClientId, std::vector<library::Bytes>> written_;
  std::set<ClientId> due_;  // to be collected
  std::vector<std::pair<RecordName, RecordValue>> batch_;
  unsigned records_left_ = 0, run_ = 0, stalls_ = 0;
  bool up_ = false, restart_due_ = false, in_batch_ = false, tables_changed_ = false;
  bool is_starting_ = false, is_kernel_idle_ = false;
  Instant alarm_at_ = Instant::max();
};

}  // namespace madmux::faults
