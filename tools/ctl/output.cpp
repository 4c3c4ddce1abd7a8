#include "tools/ctl/output.hpp"

#include <cstdio>
#include <cwchar>

#include "src/base/text.hpp"

namespace madmux::ctl {
namespace {

constexpr size_t kRowsPerPart = 10'000;
constexpr size_t kGap = 2;

// In a terminal's cells, of which a character takes none, one or two.
size_t width_of(std::string_view text) {
  size_t width = 0;
  std::mbstate_t state{};
  while (!text.empty()) {
    wchar_t character = 0;
    const size_t length = std::mbrtowc(&character, text.data(), text.size(), &state);
    const bool decoded = length > 0 && length <= text.size();
    const int cells = decoded ? ::wcwidth(character) : 1;
    width += cells < 0 ? 1 : cells;
    text.remove_prefix(decoded ? length : 1);
  }
  return width;
}

}  // namespace

void print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

void warn(std::string_view message) {
  std::fflush(stdout);
  std::fputs(("madmuxctl: " + printable(message) + '\n').c_str(), stderr);
}

Table::Table(std::vector<std::string> heading) : heading_(std::move(heading)), widths_(heading_.size()) {
  widen_for(heading_);
}

void Table::add(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = cell.empty() ? "-" : printable(cell);
  widen_for(cells);
  rows_.push_back(std::move(cells));
  if (rows_.size() == kRowsPerPart) flush();
}

void Table::flush() {
  if (widths_ != printed_widths_) print_row(heading_);
  printed_widths_ = widths_;
  for (const auto& row : rows_) print_row(row);
  rows_.clear();
}

void Table::widen_for(const std::vector<std::string>& cells) {
  for (size_t i = 0; i + 1 < cells.size(); ++i) widths_[i] = std::max(widths_[i], width_of(cells[i]));
}

void Table::print_row(const std::vector<std::string>& cells) const {
  std::string line;
  for (size_t i = 0; i + 1 < cells.size(); ++i)
    line.append(cells[i]).append(widths_[i] - width_of(cells[i]) + kGap, ' ');
  print(line + cells.back() + '\n');
}

void JsonArray::add(const Record& record) {
  print(empty_ ? "[\n" : ",\n");
  print(record.dump());
  empty_ = false;
}

void JsonArray::close() const { print(empty_ ? "[]\n" : "\n]\n"); }

}  // namespace madmux::ctl
