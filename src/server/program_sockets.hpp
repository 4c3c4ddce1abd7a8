#pragma once

#include "src/base/acceptor.hpp"
#include "src/core/core.hpp"
#include "src/server/gatekeeper.hpp"

namespace madmux {

// The sockets of libmadmux's contexts: their requests go to the core, and its replies to them.
class ProgramSockets {
 public:
  ProgramSockets(EventLoop& loop, Core& core, Gatekeeper& gatekeeper, RefusalLog& log,
                 const Settings& settings)
      : loop_(loop), core_(core), gatekeeper_(gatekeeper), log_(log), settings_(settings) {}

  void listen(UniqueFd listener);
  void await_restored(Instant now);     // the contexts that the core has from before a restart
  Instant advance(Instant read_until);  // returns when it must run again
  bool kick(ClientId context);
  int socket_of(ClientId context) const;  // -1 while the program is away

  // From the core.
  void notify(ClientId context);
  void forget(ClientId context);
  void log_refusal(Reason reason, const cm::Context& context);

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

  const cm::Contexts& contexts() const { return core_.programs().contexts; }
  std::unique_ptr<Socket> watch(UniqueFd fd, std::function<void()> on_readable);
  void accept(UniqueFd socket);
  void greet(uint64_t number);
  cm::Status open_context(const library::Request& hello, int socket, ClientId& context);
  void serve(ClientId context);
  bool answer(ClientId context, const library::Reply& reply);
  void refuse_message(int socket);
  void review_away(Instant now);

  EventLoop& loop_;
  Core& core_;
  Gatekeeper& gatekeeper_;
  RefusalLog& log_;
  const Settings& settings_;
  std::unique_ptr<Acceptor> acceptor_;
  std::map<uint64_t, std::unique_ptr<Socket>> before_hello_;  // oldest first
  uint64_t accepted_ = 0;
  std::map<ClientId, Link> links_;
  ClientId calling_ = kNoClient;

  std::set<ClientId> away_;
  ClientId last_reviewed_ = kNoClient;
  Instant next_review_{}, restarted_{};
};

}  // namespace madmux
