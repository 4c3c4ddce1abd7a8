#pragma once

#include <deque>

#include "tools/ctl/columns.hpp"
#include "tools/ctl/commands.hpp"

namespace madmux::ctl {

// Prints a command's rows as --json, --output, --noheadings, --sort and --reverse say.
class RowPrinter {
 public:
  static Result<RowPrinter> make(const Options& options, Table::Sink sink = print);

  void add(const Record& row);
  void finish();
  bool shows(std::string_view column) const;

 private:
  struct Held {
    double number = 0;
    std::string key{};
    std::string cells{};  // each with a newline after it, or the row's JSON
  };

  RowPrinter(const Options& options, Columns columns, std::optional<Cell> order, Table::Sink sink);

  const Options& options_;
  Columns columns_;
  std::optional<Cell> order_;
  Table table_;
  JsonArray array_;
  Record::Writer writer_;
  std::deque<Held> held_;  // for sorting
};

}  // namespace madmux::ctl
