#include "src/core/common/flaw.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace madmux {

std::string Flaw::to_string() const {
  // In kRestoreOrder.
  constexpr std::array kNames{// clang-format off
      "daemon", "port", "guest", "numbers", "context", "id", "event",
      "binding", "listener", "channel", "raw_endpoint", "connection", "call_log", "absent_address",
      "other_netns", "kernel_connection", "kernel_claim", "kernel_command", "kernel_last_event",
      "neighbour_wait", "membership", "payer", "lease", "route"};  // clang-format on
  static_assert(kNames.size() == kRestoreOrder.size());
  const size_t place = std::ranges::find(kRestoreOrder, table) - kRestoreOrder.begin();
  return fmt::format("record {} of table {}: {}", key,
                     place < kNames.size() ? kNames[place] : std::to_string(static_cast<int>(table)), rule);
}

}  // namespace madmux
