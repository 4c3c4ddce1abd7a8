// Stands in for libFuzzer in an ordinary build: gives the target each line of a corpus, which is in hex.

#include <fmt/format.h>

#include <fstream>

#include "tests/fuzz/input.hpp"
#include "tools/sim/capture.hpp"

int main(int argc, char** argv) {
  std::ifstream corpus(argc == 2 ? argv[1] : "");
  size_t count = 0;
  for (std::string line; std::getline(corpus, line); ++count) {
    const auto input = madmux::sim::parse_hex(line);
    madmux::fuzz::require(input.has_value(), "a corpus is in hex");
    LLVMFuzzerTestOneInput(input->data(), input->size());
  }
  fmt::print("{} inputs replayed\n", count);
  return count > 0 ? 0 : 1;
}
