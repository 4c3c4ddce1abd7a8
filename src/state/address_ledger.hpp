#pragma once

// The text of the file that lists the addresses which the daemon has added to the host.

#include <optional>
#include <string>
#include <vector>

#include "proto/gid.hpp"

namespace madmux {

struct LedgerLine {
  Gid gid;
  std::string netdev;
  unsigned netdev_index = 0;  // format 1 has none

  bool operator==(const LedgerLine&) const = default;
};

std::string format_ledger(const std::vector<LedgerLine>& lines, const std::string& boot);
// Nothing if the text is damaged or newer. Addresses do not outlive a boot, so another boot's list is empty.
std::optional<std::vector<LedgerLine>> parse_ledger(const std::string& text, const std::string& boot);

}  // namespace madmux
