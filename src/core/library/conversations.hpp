#pragma once

#include <unordered_map>
#include <vector>

#include "src/core/library/batch_writer.hpp"
#include "src/core/library/operations.hpp"

namespace madmux::library {

// After the last three, the same datagram has to come again, and is carried on with.
enum class Verdict { GoOn, Malformed, Waiting, PortEnding, PortTaken };
constexpr bool must_come_again(Verdict verdict) { return verdict >= Verdict::Waiting; }
// To stop gives Verdict::PortEnding for cm::kPortEnding, and else Verdict::PortTaken.
enum class IfPortTaken { Refuse, StopIfEnding, Stop };

// The daemon's side of the library's protocol, after the hello: it takes batches of calls, carries out each
// once, and gathers their results and the contexts' events into datagrams to send.
class Conversations {
 public:
  // `settle` lets the handshake act on what a call has caused, before the next. `is_releasing` says that the
  // kernel's CM still holds a port that a program has given up.
  Conversations(cm::Programs& programs, Operations operations, const PortTable& ports,
                std::function<void()> settle, std::function<bool(ClientId)> is_releasing)
      : programs_(programs),
        operations_(std::move(operations)),
        ports_(ports),
        settle_(std::move(settle)),
        is_releasing_(std::move(is_releasing)) {}

  void begin(ClientId program, const Welcome& welcome);  // once in each run of the daemon
  void end(ClientId context);
  Verdict receive(ClientId program, std::span<const uint8_t> datagram, const Passed& passed,
                  IfPortTaken if_taken);
  // What is due to a program or an event channel. Only between transactions, so that nothing is told before
  // it is saved.
  std::vector<Bytes> collect(ClientId context, size_t events);  // with so many events at most

 private:
  // Of a Create whose caller did not wait. Its note has not been sent yet.
  struct RefusedCreate {
    ClientId event_channel;
    cm::Id id;
    cm::Status status;
  };
  struct Conversation {
    BatchWriter out{};
    uint64_t last_received = 0;
    bool is_waiting = false;
    std::optional<uint64_t> destroyed_user_data{};  // for the Result of a Destroy that waits
    cm::Id ids_told = 0;                            // the end of the last range
    std::vector<RefusedCreate> refused{};
  };

  Verdict answer(ClientId context, Conversation& conversation, const Record& call, const Passed& passed,
                 IfPortTaken if_taken);
  void answer_reader(ClientId context, Conversation& conversation, const Record& call, Result result);
  void note_refusal(ClientId caller, Conversation& conversation, const Create& create, cm::Status status);
  Details details_of(const cm::Endpoint& end, uint64_t as_of) const;
  template <typename Add>
  void send_events(ClientId context, uint64_t as_of, size_t most, Add add);
  std::vector<Bytes> collect_for_event_channel(const cm::Context& channel, size_t events);

  cm::Programs& programs_;
  Operations operations_;
  const PortTable& ports_;
  std::function<void()> settle_;
  std::function<bool(ClientId)> is_releasing_;
  std::unordered_map<ClientId, Conversation> conversations_;
};

}  // namespace madmux::library
