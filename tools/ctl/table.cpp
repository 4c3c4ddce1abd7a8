#include "tools/ctl/table.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cwchar>
#include <unordered_set>

#include "src/base/text.hpp"

namespace madmux::ctl {
namespace {

constexpr size_t kRowsPerPart = 10'000;
constexpr size_t kWrappedWidthMin = 16;

struct Extent {
  size_t size = 0;   // in bytes
  size_t width = 0;  // in a terminal's cells, of which a character takes none, one or two
};

// The longest start of `text` that is at most so wide, but at least one character.
Extent measure(std::string_view text, size_t most = SIZE_MAX) {
  Extent extent;
  for (std::mbstate_t state{}; extent.size < text.size();) {
    wchar_t character = 0;
    const size_t left = text.size() - extent.size,
                 length = std::mbrtowc(&character, &text[extent.size], left, &state);
    const bool decoded = length > 0 && length <= left;
    const int cells = decoded ? ::wcwidth(character) : 1;
    const size_t width = extent.width + (cells < 0 ? 1 : cells);
    if (width > most && extent.size > 0) break;
    extent = {extent.size + (decoded ? length : 1), width};
  }
  return extent;
}

// Takes a line's worth off `text`, up to a space or comma. A word that has to be broken ends in a backslash,
// since the start of an address looks like another address.
std::string take_line(std::string_view& text, size_t width) {
  size_t size = measure(text, width).size;
  bool is_broken = false;
  if (size < text.size() && text[size] != ' ') {
    const size_t gap = text.find_last_of(" ,", size - 1);
    is_broken = gap == std::string_view::npos;
    size = is_broken ? measure(text, width - 1).size : gap + 1;
  }
  std::string line = std::string(text.substr(0, size)) + (is_broken ? "\\" : "");
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ', size)));
  return line;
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
    entry.width = measure(text_of(entry)).width;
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
  print_rows(with_heading);
  cells_.clear();
  text_.clear();
}

// The widest of the columns that wrap gives way, until the line fits.
std::vector<size_t> Table::widths_that_fit(const std::vector<size_t>& columns) const {
  std::vector<size_t> widths = widths_;
  size_t used = 0;
  for (const size_t column : columns) used += widths[column] + 1;
  const auto spare = [&](size_t column) {
    return headings_[column].wraps && widths[column] > headings_[column].name.size() ? widths[column] : 0;
  };
  for (; terminal_ && used > terminal_->columns + 1; --used) {
    const size_t widest = std::ranges::max(columns, {}, spare);
    if (spare(widest) == 0) break;
    --widths[widest];
  }
  return widths;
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

void Table::print_wrapped(const Entry* row, const std::vector<size_t>& columns,
                          const std::vector<size_t>& widths) const {
  std::vector<std::string_view> rest(headings_.size());
  for (const size_t column : columns) rest[column] = text_of(row[column]);
  while (!std::ranges::all_of(rest, &std::string_view::empty)) {
    std::string line;
    for (const size_t column : columns) {
      const std::string part = take_line(rest[column], widths[column]);
      line.append(part).append(widths[column] + 1 - std::min(widths[column], measure(part).width), ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    sink_(line += '\n');
  }
}

void Table::print_rows(bool with_heading) const {
  const std::vector<size_t> columns = columns_that_fit(), widths = widths_that_fit(columns);
  const bool wraps = widths != widths_;
  std::string line;
  if (with_heading) {
    for (const size_t column : columns) {
      const std::string_view name = headings_[column].name;
      line.append(name).append(column == columns.back() ? 0 : widths[column] - name.size() + 1, ' ');
    }
    sink_(line += '\n');
  }
  for (size_t first = 0; first < cells_.size(); first += headings_.size()) {
    const Entry* row = &cells_[first];
    if (wraps) {
      print_wrapped(row, columns, widths);
      continue;
    }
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
