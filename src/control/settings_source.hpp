#pragma once

#include "src/control/rows.hpp"

namespace madmux {

// What the operator's socket needs of the main thread.
class SettingsSource {
 public:
  virtual ~SettingsSource() = default;
  virtual Result<SettingsRow> reload() = 0;
  virtual SettingsRow review() = 0;  // with what a reload would do
};

}  // namespace madmux
