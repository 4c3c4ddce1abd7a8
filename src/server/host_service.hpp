#pragma once

#include <memory>

#include "src/base/process.hpp"
#include "src/base/unique_fd.hpp"
#include "src/core/router/outputs.hpp"
#include "src/state/saved_state.hpp"

namespace madmux {

class Worker;

// A program's socket.
struct ProgramView {
  ClientId client = kNoClient;
  Credentials credentials{};
  int socket = -1;  // the daemon's end; -1 while the program is away
  Instant since{};
  bool raw = false;  // it is a router client of its own, under the same ID
  size_t connections = 0;
};

// Who made one of the CM's IDs, and whose it is now.
struct Holding {
  ProcessId creator{};
  ClientId holder = kNoClient;  // a ProgramView
  uint64_t session = 0;         // 0 for none
};

struct ListenerView {
  uint64_t id = 0;
  uint64_t service_id = 0;
  std::optional<Gid> local{}, remote{};  // unset for any
  size_t backlog = 0, pending = 0;
  Holding holding{};
};

struct SessionView {
  uint64_t id = 0;
  PortId port = 0;
  Gid local{}, remote{};
  uint64_t service_id = 0;
  std::string_view state{};
  size_t channels = 0, established = 0;
  Holding holding{};
};

// Serves programs: it is the router's host client, and the owner of every router client that is not a
// guest. All of it runs on the worker thread.
class HostService {
 public:
  virtual ~HostService() = default;

  virtual void accept(UniqueFd socket) = 0;  // from the programs' socket; see Worker::gatekeeper()
  // As in RouterOutputs: these must not call into the router.
  virtual Admission admit(PortId port, const Envelope& request) = 0;
  virtual Refusal deliver(ClientId receiver, PortId port, const Envelope& envelope) = 0;
  virtual bool is_bound_to(PortId port, const Gid& gid) const = 0;
  virtual void port_changed(PortId port) = 0;  // see Router::port()
  // Runs whenever the loop is about to wait, and returns when it must run again at the latest.
  virtual Instant advance(Instant now) = 0;

  // Records of the tables from kFirstHostTable on, in order, before the router's. False: damaged.
  virtual bool restore(const SavedRecord& record) = 0;
  // After the router's, and also when nothing was saved.
  virtual void finish_restore(Instant now) = 0;
  // Puts a few hundred live records in the journal, from `cursor` on (0 at first). False at the end.
  virtual bool save_some(uint64_t& cursor) = 0;

  // For the operator. Listings give up to `count` entries whose IDs are above `after`, in order.
  virtual std::vector<ProgramView> programs(ClientId after, size_t count) const = 0;
  virtual std::optional<ProgramView> find_program(ClientId client) const = 0;
  virtual std::vector<ListenerView> listeners(uint64_t after, size_t count) const = 0;
  virtual std::vector<SessionView> sessions(uint64_t after, size_t count) const = 0;
  virtual std::optional<Holding> holding_of(const Route& route) const = 0;  // a route of kHostClient
  virtual bool kick(ClientId client) = 0;
};

// It is called last in the worker's constructor.
std::unique_ptr<HostService> make_host_service(Worker& worker);

}  // namespace madmux
