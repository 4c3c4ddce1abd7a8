#pragma once

#include "tools/ctl/commands.hpp"
#include "tools/ctl/record.hpp"
#include "tools/ctl/table.hpp"

namespace madmux::ctl {

struct Cell {
  std::function<std::string(const Record&)> text;
  std::string_view number_key{};  // to sort by, where the text would not do
};

struct Column {
  Heading heading;
  Cell cell;
};
using Columns = std::vector<Column>;

// The useful ones first. Empty for a command that has no such table.
Columns columns_of(std::string_view command);
std::string names_of(const Columns& columns);
Result<Column> find_column(const Columns& columns, std::string_view name);
void keep_column(Columns& columns, std::string_view name);  // even if it does not fit
// `list` is that of --output.
Result<Columns> choose_columns(const Columns& columns, std::string_view list);
std::vector<Heading> headings_of(const Columns& columns);

}  // namespace madmux::ctl
