#pragma once

// A client's end of one context's socket, for tests that run the core without a daemon. It numbers calls and
// keeps what the daemon has said.

#include <deque>
#include <map>
#include <stdexcept>

#include "proto/library.hpp"

namespace madmux::test {

struct Call {
  template <typename Body>
  requires requires { Body::kType; }
  Call(const Body& body, uint8_t flags = 0) { library::append_record(record, body, flags); }

  library::Op op() const { return static_cast<library::Op>(record.at(0)); }

  library::Bytes record;
  uint64_t cookie = 0;  // of the descriptor that goes with it, if one does
};

struct Reply : library::Details {
  int error = 0;
  madmux_id id = 0;  // or the number of a new context
  uint64_t user_data = 0;
};

struct HeardEvent : library::EventRecord {
  std::optional<library::Details> details{};
};

class Speaker {
 public:
  const library::Bytes& say(const std::vector<Call>& calls) {
    last_datagram.clear();
    library::append_bytes(last_datagram, library::Header{.sequence = sequence + 1});
    for (const Call& call : calls)
      last_datagram.insert(last_datagram.end(), call.record.begin(), call.record.end());
    sequence += calls.size();
    return last_datagram;
  }

  void hear(std::span<const uint8_t> datagram) {
    auto reader = library::Reader::of(datagram);
    if (!reader) throw std::logic_error("the daemon's datagram cannot be read");
    std::optional<library::Details> details;
    while (const auto record = reader->next()) {
      if (record->is<library::Details>()) {
        details = record->as<library::Details>();
      } else if (record->is<library::Result>()) {
        const auto result = record->as<library::Result>();
        replies[result.sequence] = {details.value_or(library::Details{}), result.error, result.new_id,
                                    result.user_data};
        details.reset();
      } else if (record->is<library::EventRecord>()) {
        events.push_back({record->as<library::EventRecord>(), details});
        details.reset();
      } else if (record->is<library::Withdrawal>()) {
        forget(record->as<library::Withdrawal>().event);
      } else if (record->is<library::Welcome>()) {
        events.clear();  // those that still wait come again
      } else if (record->is<library::Range>() && next_id == 0) {
        next_id = record->as<library::Range>().first;
      }
    }
    if (details) events.at(events.size() - 1).details = details;  // on an event channel, they come second
  }

  void forget(uint64_t event) {
    std::erase_if(events, [&](const HeardEvent& heard) { return heard.number == event; });
  }

  uint64_t sequence = 0;  // of the last call
  madmux_id next_id = 0;  // of the first range
  library::Bytes last_datagram;
  std::map<uint64_t, Reply> replies;  // by call
  std::deque<HeardEvent> events;      // untaken, as they came
};

}  // namespace madmux::test
