#include "tools/ctl/table.hpp"

#include <libsmartcols.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cwchar>
#include <memory>
#include <unordered_set>

#include "src/base/text.hpp"

namespace madmux::ctl {
namespace {

constexpr size_t kRowsPerPart = 10'000;
constexpr size_t kWrappedWidthMin = 16;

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

template <typename Object>
Object* allocated(Object* object) {
  if (!object) throw std::bad_alloc();
  return object;
}

}  // namespace

std::optional<TerminalSize> terminal_size() {
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 && size.ws_row > 0 ? TerminalSize{size.ws_col, size.ws_row} : TerminalSize{};
}

Table::Table(std::vector<Heading> headings, bool shows_heading, Sink sink)
    : headings_(std::move(headings)), shows_heading_(shows_heading), sink_(std::move(sink)) {
  for (const Heading& heading : headings_) widths_.push_back(heading.name.size());
}

void Table::add(std::string_view cell) {
  const auto is_ascii = [](char c) { return c >= ' ' && c <= '~'; };
  if (cell.empty()) cell = "-";
  Entry& entry = cells_.emplace_back();
  entry.start = text_.size();
  if (std::ranges::all_of(cell, is_ascii)) {
    text_ += cell;
    entry.width = entry.size = cell.size();
  } else {
    text_ += printable(cell);
    entry.size = text_.size() - entry.start;
    entry.width = width_of(text_of(entry));
  }
  widths_[column_] = std::max(widths_[column_], entry.width);
  if (++column_ < headings_.size()) return;
  column_ = 0;
  if (cells_.size() < kRowsPerPart * headings_.size()) return;
  is_long_ = true;
  flush();
}

void Table::finish() {
  if (!cells_.empty() || !is_long_) flush();
}

bool Table::has_printed(std::string_view column) const {
  return std::ranges::any_of(columns_that_fit(), [&](size_t i) { return headings_[i].name == column; });
}

size_t Table::distinct_rows(const std::vector<size_t>& columns) const {
  std::unordered_set<std::string> lines;
  for (size_t first = 0; first < cells_.size(); first += headings_.size()) {
    std::string line;
    for (const size_t column : columns) line.append(text_of(cells_[first + column])) += '\n';
    lines.insert(std::move(line));
  }
  return lines.size();
}

// Keeping a column may push out another that told rows apart, so this repeats.
void Table::tell_rows_apart() {
  const size_t rows = cells_.size() / headings_.size();
  for (bool changed = true; changed;) {
    std::vector<size_t> shown = columns_that_fit();
    const size_t distinct = distinct_rows(shown);
    changed = false;
    shown.emplace_back();
    for (size_t column = 0; column < headings_.size() && distinct < rows && !changed; ++column) {
      shown.back() = column;
      changed = distinct_rows(shown) > distinct;
      if (changed) headings_[column] = {headings_[column].name, true, Rank::Kept};
    }
  }
}

void Table::flush() {
  if (terminal_) tell_rows_apart();
  // A reader that skips or counts lines must find one heading only.
  const bool with_heading =
      shows_heading_ && (terminal_ ? widths_ != printed_widths_ : printed_widths_.empty());
  printed_widths_ = widths_;
  // libsmartcols prints nothing of an empty table, and is too slow for a million rows.
  cells_.empty() || (is_long_ && !needs_wrapping()) ? pad(with_heading) : lay_out(with_heading);
  cells_.clear();
  text_.clear();
}

bool Table::needs_wrapping() const {
  size_t used = 0;
  for (const size_t column : columns_that_fit()) used += widths_[column] + 1;
  return terminal_ && used > terminal_->columns + 1;
}

std::vector<size_t> Table::columns_that_fit() const {
  const size_t room = terminal_ ? terminal_->columns : SIZE_MAX;
  std::vector<size_t> chosen;
  size_t used = 0;
  for (const Rank rank : {Rank::Kept, Rank::Essential, Rank::Important, Rank::Ordinary}) {
    for (size_t i = 0; i < headings_.size(); ++i) {
      // A column that wraps makes do with little, but yields no more than half of the line to later ones.
      const auto at_most = [&](size_t limit) {
        return headings_[i].wraps ? std::min(widths_[i], limit) : widths_[i];
      };
      const bool fits = chosen.empty() || used + at_most(kWrappedWidthMin) <= room;
      if (headings_[i].rank != rank || (rank != Rank::Kept && !fits)) continue;
      chosen.push_back(i);
      used += at_most(rank == Rank::Essential ? kWrappedWidthMin : room / 2) + 1;
    }
  }
  std::ranges::sort(chosen);
  return chosen;
}

void Table::lay_out(bool with_heading) const {
  const std::unique_ptr<libscols_table, void (*)(libscols_table*)> owner(allocated(::scols_new_table()),
                                                                         ::scols_unref_table);
  libscols_table* table = owner.get();
  ::scols_table_enable_noencoding(table, 1);  // the cells are printable
  ::scols_table_enable_noheadings(table, !with_heading);
  ::scols_table_set_termforce(table, terminal_ ? SCOLS_TERMFORCE_ALWAYS : SCOLS_TERMFORCE_NEVER);
  if (terminal_) ::scols_table_set_termwidth(table, terminal_->columns);
  const std::vector<size_t> columns = columns_that_fit();
  for (const size_t column : columns) {
    const Heading& heading = headings_[column];
    const int flags = heading.wraps && terminal_ ? SCOLS_FL_WRAP : 0;
    allocated(::scols_table_new_column(table, std::string(heading.name).c_str(), 0, flags));
  }
  for (size_t first = 0; first < cells_.size(); first += headings_.size()) {
    libscols_line* line = allocated(::scols_table_new_line(table, nullptr));
    for (size_t i = 0; i < columns.size(); ++i)
      ::scols_line_set_data(line, i, std::string(text_of(cells_[first + columns[i]])).c_str());
  }
  char* text = nullptr;
  ::scols_print_table_to_string(table, &text);
  const std::unique_ptr<char, void (*)(void*)> printed(allocated(text), std::free);
  sink_(text);
  if (!std::string_view(text).ends_with('\n')) sink_("\n");
}

void Table::pad(bool with_heading) const {
  const std::vector<size_t> columns = columns_that_fit();
  std::string line;
  if (with_heading) {
    for (const size_t column : columns) {
      const std::string_view name = headings_[column].name;
      line.append(name).append(column == columns.back() ? 0 : widths_[column] - name.size() + 1, ' ');
    }
    sink_(line += '\n');
  }
  for (size_t first = 0; first < cells_.size(); first += headings_.size()) {
    const Entry* row = &cells_[first];
    const auto bytes_for = [&](size_t column) {
      return row[column].size + (column == columns.back() ? 0 : widths_[column] - row[column].width) + 1;
    };
    size_t size = 0;
    for (const size_t column : columns) size += bytes_for(column);
    line.assign(size, ' ');
    char* at = line.data();
    for (const size_t column : columns) {
      std::ranges::copy(text_of(row[column]), at);
      at += bytes_for(column);
    }
    line.back() = '\n';
    sink_(line);
  }
}

}  // namespace madmux::ctl
