#pragma once

// A core with a state file that has records in every table. It knows whose each record is, and can change one
// behind the core's back.

#include "src/server/saved_core.hpp"
#include "tests/support/core_in_memory.hpp"
#include "tests/support/memory_storage.hpp"
#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {

using RecordName = std::pair<Table, uint64_t>;
using Records = std::map<RecordName, std::vector<uint8_t>>;

class SavedHost : public test::QuietOutputs, private kernel::Device {
 public:
  SavedHost();
  ~SavedHost() override { core.reset(); }

  Records records();  // as the file has them
  void overwrite(RecordName name, std::span<const uint8_t> value) {
    journal_->put(name.first, name.second, value);
  }
  void erase(RecordName name) { journal_->erase(name.first, name.second); }
  SavedState::Loaded<> restart();  // and waits for the first notices to peers
  bool drains();                   // once every client has left

  std::map<RecordName, ClientId> owners;  // kNoClient for a record that is no client's
  std::map<Gid, ClientId> peers;  // those that wait to hear from the daemon's own CM, and whose they are
  // Since the last start.
  std::vector<std::string> log;
  std::set<Gid> told;                // by a DREQ or a REJ
  std::set<kernel::Key> kernel_ids;  // adopted or made, and not destroyed

 private:
  struct Saved : SavedCore {
    Saved(SavedHost& of) : SavedCore(*of.core, *of.journal_), log(of.log) {}
    void report(LogLevel /*level*/, const std::string& text) override { log.push_back(text); }
    std::vector<std::string>& log;
  };

  Refusal transmit(PortId port, const Envelope& envelope, ClientId sender) override;
  void context_closed(ClientId /*context*/) override { EXPECT_FALSE(is_restoring_); }
  bool is_withdrawn(kernel::Number) override { return false; }
  kernel::Number create(kernel::Key key, uint16_t port_space, uint8_t qp_type) override;
  void submit(uint64_t serial, const kernel::Command& command) override;

  void pass(Duration time);
  void set_ports();
  void claim_new_records(ClientId owner);
  void open(Credentials who);
  uint64_t must(const Call& call);  // gives what it made
  madmux_id resolve(const Gid& to, uint64_t event_channel = 0);
  Peer new_peer(ClientId of);
  void hear(const Peer& peer, Kind kind);
  madmux_id establish(uint64_t event_channel = 0);
  void establish_as_guest(ClientId guest, const Gid& gid, ClientId owner);
  void add_busy_program();
  void add_kernel_program();

  test::MemoryStorage storage_;
  std::optional<Journal> journal_;
  Instant now_{1h};
  std::vector<Gid> addresses_;
  ClientId program_ = kNoClient;
  test::Speaker socket_;
  bool is_restoring_ = false;
  Mad last_sent_;
  std::deque<uint64_t> unanswered_;
  kernel::Number next_number_ = 0;
};

}  // namespace madmux::cm_test
