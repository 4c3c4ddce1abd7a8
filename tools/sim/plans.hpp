#pragma once

// What the statements that send and expect MADs ask for. Parsing one finds every mistake in it.

#include "tools/sim/fields.hpp"
#include "tools/sim/recording.hpp"
#include "tools/sim/stage.hpp"

namespace madmux::sim {

struct SendPlan {
  Kind kind;
  std::optional<Outgoing> model{};
  FrameError reply = FrameError::Ok;
  Wait every{};
  std::optional<Gid> from{};
  GidRange to{};
  uint64_t service_id = 0;  // of a request
  size_t count = 1;         // likewise
  FieldValues fields{};

  static SendPlan parse(Kind kind, Statement statement, Recordings& recordings);
};

// When something must come.
struct Timing {
  std::optional<Wait> within{};           // from the start of the statement
  std::optional<Wait> after{}, before{};  // from `since`, or else from the message before it
  std::optional<Clock::time_point> since{};

  static Timing parse(Statement& statement, const Variables& variables);
  Clock::time_point deadline(Clock::time_point usual, Clock::time_point previous) const;
  void check(std::string_view what, Clock::time_point came, Clock::time_point previous) const;
};

struct ExpectPlan {
  Kind kind;
  size_t new_requests = 0;
  Timing timing{};
  std::optional<Gid> from{}, to{};
  FieldValues fields{};
  std::optional<size_t> repeats{};
  std::optional<TimeRange> interval{};
  std::optional<Wait> silence{};  // after the last repeat

  static ExpectPlan parse(Kind kind, bool again, Statement statement, const Variables& variables);
  void check(const Envelope& envelope) const;  // throws a Mismatch
};

}  // namespace madmux::sim
