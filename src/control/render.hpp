#pragma once

#include "src/control/rows.hpp"

namespace madmux {

// Turns rows into lines of JSON. The keys are promises, listed in madmuxctl(1).
class Renderer {
 public:
  Renderer(const std::string& daemon, Instant started);

  // With the closing line, if it is the last.
  void append_page(std::string& text, const Page& page, bool packed = false) const;
  std::string trace(const std::vector<TraceRow>& rows, uint64_t missed_after) const;

  static std::string error(std::string_view message);
  static constexpr std::string_view kEnd = "{\"end\":true}\n", kTracing = "{\"tracing\":true}\n";

 private:
  std::string daemon_;
  Instant started_;
};

}  // namespace madmux
