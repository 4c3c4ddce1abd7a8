#pragma once

#include <string>
#include <vector>

#include "tools/ctl/record.hpp"

namespace madmux::ctl {

void print(std::string_view text);  // main() checks stdout for errors, once
void warn(std::string_view message);

// Aligned columns. A long table leaves in parts, so that it needs little memory; a part that needs wider
// columns gets the heading again.
class Table {
 public:
  explicit Table(std::vector<std::string> heading);
  void add(std::vector<std::string> cells);  // an empty one shows as "-"
  void flush();

 private:
  void widen_for(const std::vector<std::string>& cells);
  void print_row(const std::vector<std::string>& cells) const;

  std::vector<std::string> heading_;
  std::vector<std::vector<std::string>> rows_;
  std::vector<size_t> widths_, printed_widths_;
};

// An array with one object on each line.
class JsonArray {
 public:
  void add(const Record& record);
  void close() const;

 private:
  bool empty_ = true;
};

}  // namespace madmux::ctl
