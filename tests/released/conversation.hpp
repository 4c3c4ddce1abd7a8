#pragma once

#include "tests/support/test_daemon.hpp"

namespace madmux::test {

// The file's lines, but for empty ones and those that start with '#'. Throws if there is none.
std::vector<std::string> lines_of(const std::string& path);

// Plays the clients and the wire of a recorded conversation; README.md has the format. It knows no message's
// layout. Throws std::runtime_error at the first line that the daemon does not follow.
void replay(const std::string& path, TestDaemon& daemon);

}  // namespace madmux::test
