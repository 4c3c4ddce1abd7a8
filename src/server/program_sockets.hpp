#pragma once

#include "src/core/core.hpp"
#include "src/server/gatekeeper.hpp"
#include "src/server/lobby.hpp"

namespace madmux {

// The sockets of libmadmux's contexts: their requests go to the core, and its replies to them.
class ProgramSockets {
 public:
  ProgramSockets(EventLoop& loop, Core& core, Gatekeeper& gatekeeper, RefusalLog& log,
                 const Settings& settings)
      : loop_(loop), core_(core), gatekeeper_(gatekeeper), log_(log), settings_(settings) {}

  void listen(UniqueFd listener);
  void listen_for_keys(UniqueFd listener, const library::KeySocket& address);
  void await_restored(Instant now);     // the contexts that the core has from before a restart
  Instant advance(Instant read_until);  // returns when it must run again
  void send_events();                   // those of a whole turn of the loop together
  void go_on();                         // with the calls that have been waiting for the kernel's CM
  bool kick(ClientId context);
  int socket_of(ClientId context) const;  // -1 while the program is away

  // From the core.
  void notify(ClientId context);
  void forget(ClientId context);
  void log_refusal(Reason reason, const cm::Context& context);

 private:
  struct Link {
    Gatekeeper::Ticket ticket;
    std::unique_ptr<ProgramSocket> socket{};  // null while the program is away
    bool has_batches = false;                 // it speaks protocol 2
    bool knows_of_events = false;
    UniqueFd far_end{};  // of a hand-off, until it is passed to the giver
  };
  using Message = std::span<const uint8_t>;

  const cm::Contexts& contexts() const { return core_.programs().contexts; }
  std::unique_ptr<Lobby> make_lobby(UniqueFd listener, bool needs_key);
  void greet(std::unique_ptr<ProgramSocket> socket, Message message, bool needs_key);
  cm::Status open_context(library::ContextRole role, ProgramSocket& socket, Credentials who, bool has_batches,
                          library::Key& key);
  cm::Status check_sponsor(const library::Key& sponsor, Credentials& who);
  void attach(ClientId context, std::unique_ptr<ProgramSocket> socket, bool has_batches);
  library::Reply welcome_for(const library::Key& key, library::ContextRole role) const;
  void serve(ClientId context);
  void hold_back(ClientId context, Message message);
  void refuse_message(int socket);

  void greet1(std::unique_ptr<ProgramSocket> socket, const library::Request& hello, Credentials who);
  void serve1(ClientId context, Message message);
  void answer(ClientId context, const library::Reply& reply);

  void greet2(std::unique_ptr<ProgramSocket> socket, const library::Hello& hello, Credentials who,
              bool needs_key);
  void serve2(ClientId context, Message message);
  cm::Status admit_hand_off(const Credentials& who, library::Key& key);
  bool make_hand_off_socket(const library::Key& key);
  void send_batches(ClientId context);

  void review_away(Instant now);

  EventLoop& loop_;
  Core& core_;
  Gatekeeper& gatekeeper_;
  RefusalLog& log_;
  const Settings& settings_;
  std::unique_ptr<Lobby> lobby_, key_lobby_;  // apart, since every user of the host can crowd the second
  library::KeySocket key_socket_{};
  std::optional<uint64_t> own_namespace_;
  std::map<ClientId, Link> links_;
  ClientId calling_ = kNoClient;
  std::set<ClientId> with_events_;
  std::map<ClientId, library::Bytes> held_back_;
  library::Bytes buffer_ = library::Bytes(library::kDatagramBytesMax + 1);

  std::set<ClientId> away_;
  ClientId last_reviewed_ = kNoClient;
  Instant next_review_{}, restarted_{};
};

}  // namespace madmux
