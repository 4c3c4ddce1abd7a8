#pragma once

#include "src/core/common/saved_map.hpp"
#include "src/core/handshake/connection.hpp"

namespace madmux {

// Format 1 has a context with its last reply, an ID in one record, and an event with the MAD that caused it.
// This puts them in today's tables. Each gives false if the record is undecodable, and has then put what it
// could read.
class Format1 {
 public:
  explicit Format1(SavedTables& tables) : tables_(tables) {}

  bool restore_context(const SavedRecord& record);
  bool restore_id(const SavedRecord& record);
  bool restore_event(const SavedRecord& record);

 private:
  template <typename Value>
  void put(Table table, uint64_t key, const Value& value);

  SavedTables& tables_;
  Encoder encoder_;
  std::map<cm::Id, std::pair<uint16_t, uint8_t>> readings_;  // an ID's port space and transport
};

}  // namespace madmux
