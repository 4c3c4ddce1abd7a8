#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tools/ctl/output.hpp"

namespace madmux::ctl {

struct TerminalSize {
  size_t columns = 80, rows = 24;
};
std::optional<TerminalSize> terminal_size();  // of standard output, if that is one

// Which columns a narrow terminal gets first. Those that are Kept show even if they do not fit.
enum class Rank { Kept, Essential, Important, Ordinary };

struct Heading {
  std::string_view name;
  bool wraps = false;  // onto further lines. No cell is ever cut: half an ID or a name may be another's.
  Rank rank = Rank::Ordinary;
};

// On a terminal it shows the columns that there is room for, by rank and then from the left, and any that it
// takes to tell two rows apart. A pipe gets them all.
// A long table leaves in parts, so that it needs little memory. On a terminal, a part with other widths has
// the heading again.
class Table {
 public:
  using Sink = std::function<void(std::string_view)>;

  explicit Table(std::vector<Heading> headings, bool shows_heading = true, Sink sink = print);
  void add(std::string_view cell);  // row by row; an empty one shows as "-"
  void finish();
  bool has_printed(std::string_view column) const;

 private:
  struct Entry {
    size_t start = 0, size = 0;  // in text_
    size_t width = 0;
  };

  std::string_view text_of(const Entry& entry) const { return {&text_[entry.start], entry.size}; }
  std::vector<size_t> columns_that_fit() const;
  std::vector<size_t> widths_that_fit(const std::vector<size_t>& columns) const;
  size_t distinct_rows(const std::vector<size_t>& columns) const;
  void tell_rows_apart();
  void flush();
  void print_rows(bool with_heading) const;
  void print_wrapped(const Entry* row, const std::vector<size_t>& columns,
                     const std::vector<size_t>& widths) const;

  std::vector<Heading> headings_;
  bool shows_heading_;
  Sink sink_;
  std::optional<TerminalSize> terminal_ = terminal_size();
  std::string text_;
  std::vector<Entry> cells_;
  std::vector<size_t> widths_, printed_widths_;
  size_t column_ = 0;  // of the next cell
  bool is_long_ = false;
};

}  // namespace madmux::ctl
