#pragma once

#include <string>
#include <tl/expected.hpp>
#include <vector>

#include "src/core/common/records.hpp"
#include "src/core/common/types.hpp"

namespace madmux {

// The rule that a saved record breaks, in words for the operator.
using BrokenRule = const char*;
constexpr BrokenRule kSound = nullptr, kUndecodable = "it cannot be decoded";

// A saved record that cannot be restored.
struct Flaw {
  Table table{};
  uint64_t key = 0;
  BrokenRule rule = kSound;
  uint64_t subject = key;       // the client, ID or kernel ID that the record is about
  ClientId client = kNoClient;  // that is dropped for it

  std::string to_string() const;  // "record 7 of table binding: its ID is missing"
};
using Flaws = std::vector<Flaw>;
using Restored = tl::expected<void, Flaw>;

}  // namespace madmux
