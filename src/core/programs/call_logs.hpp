#pragma once

#include "proto/library.hpp"
#include "src/core/programs/contexts.hpp"
#include "src/core/programs/numbers.hpp"

namespace madmux::cm {

// What a call came to, if it failed or made something.
struct Outcome {
  uint64_t sequence = 0;
  Id made = 0;
  Status status = 0;
  uint32_t operation = 0;
};

struct CallLog {
  uint64_t last_sequence = 0;
  std::vector<Outcome> outcomes{};
  // The numbers that the program may give to new IDs: first these, and then those.
  library::Range ids{}, spare_ids{};

  static void members(auto& io, auto& self) {
    io(self.last_sequence, self.outcomes, self.ids, self.spare_ids);
  }
};

// How far each context's calls have got. It is saved with their effects, so a call is carried out once,
// although a daemon that was killed may have left its datagram in the socket.
class CallLogs {
 public:
  CallLogs(SavedTables& tables, Numbers& numbers) : logs_(tables, Table::CallLog), numbers_(numbers) {}

  const CallLog& of(ClientId context) const { return value_in(logs_.all(), context); }
  void record(ClientId context, const Outcome& outcome);
  Outcome recall(ClientId context, uint64_t sequence) const;

  void reserve_ids(ClientId context);    // unless it has some
  bool use_id(ClientId context, Id id);  // false unless that is its next

  void erase(ClientId context) { logs_.erase(context); }
  void check(Flaws& flaws, const Contexts& contexts);

 private:
  CallLog& edit(ClientId context) {
    return logs_.find(context) ? logs_.edit(context) : logs_.put(context, {});
  }
  library::Range new_range();

  SavedMap<CallLog> logs_;
  Numbers& numbers_;
};

}  // namespace madmux::cm
