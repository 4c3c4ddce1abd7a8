#pragma once

// The statements that send and expect MADs. Each acts on every connection of a group.

#include "tools/sim/plans.hpp"

namespace madmux::sim {

class Group {
 public:
  Group(Stage& stage, Actor& actor) : stage_(stage), actor_(actor) {}

  // Each throws std::runtime_error when it fails. They return the last message that they sent or took.
  TimedMessage send(const SendPlan& plan);
  TimedMessage resend(std::optional<Kind> kind, Wait every);
  TimedMessage expect(const ExpectPlan& plan);
  void expect_nothing(Wait wait, Kinds except);
  void connect(const SendPlan& request, std::optional<Wait> within);
  void accept(ExpectPlan request, const SendPlan& reply);
  void disconnect(const SendPlan& request, std::optional<Wait> within);

 private:
  void open_for_requests(const SendPlan& plan);
  TimedMessage send_on(Connection& connection, const SendPlan& plan);
  void ask_each(const SendPlan& request, const ExpectPlan& answer,
                const std::optional<SendPlan>& confirmation);
  void adopt_requests(const ExpectPlan& plan, Clock::time_point deadline);
  std::optional<TimedMessage> take_next(Connection& connection, Kind kind);
  TimedMessage await_next(Connection& connection, Kind kind, Clock::time_point deadline);
  TimedMessage take(Connection& connection, const TimedMessage& message, const ExpectPlan& plan);
  Wait await_repeats(Connection& connection, const TimedMessage& first, const ExpectPlan& plan);
  Gid first_gid() const;

  Stage& stage_;
  Actor& actor_;
  std::vector<Connection*> connections_;
};

// The next of an actor's messages that belongs to none of its connections.
TimedMessage next_stray(Stage& stage, Actor& actor, Kind kind, Clock::time_point deadline);
// What an end sends unless the script says otherwise.
Envelope default_message(const End& end, Kind kind);

}  // namespace madmux::sim
