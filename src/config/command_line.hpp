#pragma once

#include <variant>

#include "src/base/result.hpp"
#include "src/config/settings.hpp"

namespace madmux {

// For --help and the like: print this and exit 0.
struct Printout {
  std::string text;
  std::optional<Settings> checked{};  // by --check-config
};

// Called again, with the same arguments, to reload. A `stand_in` is read in place of the config file.
Result<std::variant<Settings, Printout>> load_settings(int argc, const char* const* argv,
                                                       const std::string& stand_in = {});

std::string installed_config_file();
constexpr const char* kDefaultRuntimeDir = "/run/madmux";

}  // namespace madmux
