#pragma once

#include <unordered_map>

#include "src/core/library2/batch_writer.hpp"
#include "src/core/library2/operations.hpp"

namespace madmux::library2 {

// After Waiting, the same datagram has to come again, and is carried on with.
enum class Verdict { GoOn, Closed, Malformed, Waiting };

// The daemon's side of library protocol 2, after the hello: it takes batches of calls, carries out each once,
// and gathers their results and the context's events into batches to send.
class Conversations {
 public:
  // `settle` lets the handshake act on what a call has caused, before the next.
  Conversations(cm::Programs& programs, RawEndpoints& raw, const PortTable& ports,
                std::function<void()> settle)
      : programs_(programs), operations_(programs, raw), ports_(ports), settle_(std::move(settle)) {}

  // The context has a new socket.
  void begin(const Welcome& welcome, uint64_t events_after);
  void end(ClientId context);
  Verdict receive(ClientId context, std::span<const uint8_t> datagram,
                  const Operations::OpenHandOff& open_hand_off);
  // Only between turns, so that nothing is told before it is saved.
  std::vector<Batch> collect(ClientId context);

 private:
  struct Conversation {
    BatchWriter out{};
    uint64_t events_after = 0, last_received = 0;
    bool is_waiting = false;
    cm::Id ids_told = 0;  // the end of the last range
  };

  // False if the call has to wait.
  bool answer(ClientId context, Conversation& conversation, const Record& call,
              const Operations::OpenHandOff& open_hand_off);
  void answer_reader(ClientId context, Conversation& conversation, const Record& call, Result result);
  Details details_of(const cm::Endpoint& end, const Conversation& conversation) const;
  void add_events(ClientId context, Conversation& conversation);

  cm::Programs& programs_;
  Operations operations_;
  const PortTable& ports_;
  std::function<void()> settle_;
  std::unordered_map<ClientId, Conversation> conversations_;
};

}  // namespace madmux::library2
