#pragma once

#include "src/base/event_loop.hpp"
#include "src/cm/cm.hpp"
#include "src/server/gatekeeper.hpp"
#include "src/server/host_service.hpp"

namespace madmux {

// The sockets of libmadmux's contexts, in front of the CM.
class Programs : public HostService, private cm::Outputs {
 public:
  explicit Programs(Worker& worker);

  void accept(UniqueFd socket) override;
  Admission admit(PortId port, const Envelope& request) override { return cm_.admit(port, request); }
  Refusal deliver(ClientId receiver, PortId port, const Envelope& envelope) override {
    return cm_.deliver(receiver, port, envelope);
  }
  bool is_bound_to(PortId port, const Gid& gid) const override { return cm_.is_tied_to(port, gid); }
  void port_changed(PortId /*port*/) override { cm_.ports_changed(); }
  Instant advance(Instant now) override;

  bool restore(const SavedRecord& record) override { return cm_.restore(record); }
  void finish_restore(Instant now) override;
  bool save_some(uint64_t& cursor) override { return cm_.save_some(cursor); }

  // program_views.cpp
  std::vector<ProgramView> programs(ClientId after, size_t count) const override;
  std::optional<ProgramView> find_program(ClientId client) const override;
  std::vector<ListenerView> listeners(uint64_t after, size_t count) const override;
  std::vector<SessionView> sessions(uint64_t after, size_t count) const override;
  std::optional<Holding> holding_of(const Route& route) const override;

  bool kick(ClientId client) override;

 private:
  struct Socket {
    UniqueFd fd;
    std::unique_ptr<FdWatch> watch{};
  };
  struct Link {
    Gatekeeper::Ticket ticket;
    std::unique_ptr<Socket> socket{};  // null while the program is away
    bool knows_of_events = false;
  };

  void events_waiting(ClientId context) override;
  void context_removed(ClientId context) override;
  ClientId new_client_id() override;
  Refusal register_gid(ClientId client, PortId port, const Credentials& who, const Gid& gid) override;
  void refused(Reason reason, const cm::Context& context) override;
  void begin_batch() override;
  void end_batch() override;
  void put(Table table, uint64_t key, std::span<const uint8_t> value) override;
  void erase(Table table, uint64_t key) override;

  std::unique_ptr<Socket> watch(UniqueFd fd, std::function<void()> on_readable);
  void greet(uint64_t stranger);
  cm::Error open_context(const library::Request& hello, int socket, ClientId& context);
  void serve(ClientId context);
  bool answer(ClientId context, const library::Reply& reply);
  void ring(ClientId context);
  void refuse_message(int socket);
  void apply_limits();
  void review_away(Instant now);
  ClientId context_of(ClientId client) const;

  Worker& worker_;
  cm::Cm cm_;
  std::map<uint64_t, std::unique_ptr<Socket>> strangers_;  // that have not said hello, oldest first
  uint64_t next_stranger_ = 0;
  std::map<ClientId, Link> links_;
  ClientId calling_ = kNoClient;
  bool in_batch_ = false;
  std::vector<ClientId> bells_;  // to ring when the batch is saved

  std::set<ClientId> away_;
  ClientId last_reviewed_ = kNoClient;
  Instant next_review_{}, restarted_{};
};

}  // namespace madmux
