#pragma once

// Settings in the words of the config file.

#include "src/config/settings.hpp"

namespace madmux {

// A file that gives these settings, in ASCII, with the defaults spelt out. An `indent` of -1 makes one line.
std::string as_file(const Settings& settings, int indent);

// A line for each key whose value differs, as "limits.clients: 16384 -> 100".
std::vector<std::string> changes_between(const Settings& before, const Settings& after);
// The keys of the config file that an option has overridden.
std::vector<std::string> overridden_keys(const Settings& settings);

}  // namespace madmux
