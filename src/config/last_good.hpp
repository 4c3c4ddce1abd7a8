#pragma once

// When a service fails to start, systemd closes the sockets that it kept for it, and QEMU does not recover
// from that. So a half-edited config file must not stop the restart that follows a crash or an upgrade.

#include "src/config/command_line.hpp"

namespace madmux {

// Copies the config file's text to systemd's runtime directory, if there is one.
void keep_as_last_good(const Settings& settings);

// Like load_settings(), but takes that copy if the file is bad and systemd has kept clients.
Result<std::variant<Settings, Printout>> load_settings_or_last_good(int argc, const char* const* argv);

}  // namespace madmux
