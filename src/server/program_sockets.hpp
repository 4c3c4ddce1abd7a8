#pragma once

#include <deque>

#include "src/base/acceptor.hpp"
#include "src/core/core.hpp"
#include "src/server/fd_store.hpp"
#include "src/server/gatekeeper.hpp"
#include "src/server/lobby.hpp"

namespace madmux {

// The sockets of programs' contexts: their calls go to the core, and its answers and events to them.
//
// The FdStore holds each socket too, so none ends with the daemon. Calls wait in it during a restart, and a
// hang-up always means that the last holder of the other end has closed it. program_admission.cpp has how
// sockets come, and program_sockets.cpp how they are served and go.
class ProgramSockets {
 public:
  ProgramSockets(EventLoop& loop, Mailbox& mailbox, Core& core, Gatekeeper& gatekeeper, RefusalLog& log,
                 FdStore& fd_store, const Settings& settings);

  void listen(UniqueFd listener);
  void take_over_restored(Instant now);  // the contexts that the core has from before a restart
  Instant advance(Instant read_until);   // returns when it must run again
  void send_events();                    // those of a whole turn of the loop together
  void go_on();                          // with the calls that have been waiting
  void go_on_with_ports();               // and with those that have found their port taken
  bool kick(ClientId context);
  int socket_of(ClientId context) const;  // -1 if it has none

  // From the core.
  void notify(ClientId context) { with_events_.insert(context); }
  void forget(ClientId context);
  void log_refusal(Reason reason, const cm::Context& context);

 private:
  static constexpr int kQuietTurns = 2;  // since a hang-up shows only in the turn after the last call
  using Action = std::function<void()>;
  struct Link {
    Gatekeeper::Seat seat;
    std::unique_ptr<ProgramSocket> socket{};
    bool is_muted = false;   // nothing is sent yet
    bool is_behind = false;  // something was due while the socket was full
    bool has_let_others_pass = false;
    size_t sure_room = 0;  // of an event channel: so many more events fit
    std::deque<std::pair<uint64_t, Action>> after_bytes{};
  };

  const cm::Contexts& contexts() const { return core_.programs().contexts; }
  void greet(std::unique_ptr<ProgramSocket> socket, ByteView message, bool is_invited);
  void answer_knock(ClientId context);
  cm::Status adopt(const cm::Context& context, PassedFd& passed);
  void attach(const cm::Context& context, std::unique_ptr<ProgramSocket> socket);
  void have_kept(ClientId context, ClientId waiting, Action then);
  void resume(ClientId context);
  void answer_again(ClientId program);
  Instant catch_up(Instant now);
  void review_socketless(Instant now);

  void serve(ClientId program);
  bool lets_opener_pass(ClientId program, ByteView datagram, uint64_t shown);
  void finish(ClientId program, library::Verdict verdict);
  void watch_event_channel(ClientId channel);
  void hung_up(ClientId program);
  void drop_socket(ClientId context);
  void retire(ClientId context);
  void after_calls_of(ClientId program, Action action);
  void note_progress(Link& link);
  void run_due();
  void send_due(ClientId context, bool has_answers = false);
  void fill_event_channel(ClientId channel, Link& link);
  void refuse_message(int socket);

  EventLoop& loop_;
  Mailbox& mailbox_;
  Core& core_;
  Gatekeeper& gatekeeper_;
  RefusalLog& log_;
  FdStore& fd_store_;
  const Settings& settings_;
  library::SocketPath path_{};
  Lobby lobby_;
  std::optional<Acceptor> acceptor_;
  std::optional<uint64_t> own_namespace_;
  std::map<ClientId, Link> links_;
  std::set<ClientId> with_events_, awaiting_verdict_;
  // Their port's holder is ending, or its last word may be unread after a restart.
  std::map<ClientId, library::Verdict> awaiting_port_;
  std::vector<Action> due_;
  std::vector<std::pair<ClientId, std::unique_ptr<ProgramSocket>>> ended_;
  std::map<ClientId, std::optional<Gatekeeper::Seat>>
      releasing_;  // of closed contexts whose ports are not free yet
  library::Bytes buffer_ = library::Bytes(library::kDatagramBytesMax + 1);

  int quiet_turns_due_ = 0;  // until all that programs did between two runs has been carried out
  Instant catch_up_until_ = Instant::max();

  // Contexts whose socket was lost, or whose daemon kept none.
  std::set<ClientId> socketless_;
  ClientId last_reviewed_ = kNoClient;
  Instant next_review_{}, restarted_{};
};

}  // namespace madmux
