#include "tools/ctl/row_printer.hpp"

#include <algorithm>
#include <cstring>

#include "src/base/text.hpp"

namespace madmux::ctl {

Result<RowPrinter> RowPrinter::make(const Options& options, Table::Sink sink) {
  const Columns all = columns_of(options.command);
  auto chosen = choose_columns(all, options.columns);
  if (!chosen) return tl::unexpected(chosen.error());
  std::optional<Cell> order;
  if (!options.sort.empty()) {
    const auto found = find_column(all, options.sort);
    if (!found) return tl::unexpected(found.error());
    order = found->cell;
    keep_column(*chosen, found->heading.name);
  }
  return RowPrinter(options, std::move(*chosen), std::move(order), std::move(sink));
}

RowPrinter::RowPrinter(const Options& options, Columns columns, std::optional<Cell> order, Table::Sink sink)
    : options_(options),
      columns_(std::move(columns)),
      order_(std::move(order)),
      table_(headings_of(columns_), !options.no_headings, std::move(sink)) {}

void RowPrinter::add(const Record& row) {
  if (!order_) {
    if (options_.json) return array_.add(writer_.dump(row));
    for (const Column& one : columns_) table_.add(one.cell.text(row));
    return;
  }
  Held& held = held_.emplace_back();
  if (order_->number_key.empty()) {
    held.key = order_->text(row);
  } else {
    held.number = row.real(order_->number_key);
  }
  if (options_.json) {
    held.cells = writer_.dump(row);
    return;
  }
  for (const Column& one : columns_) held.cells.append(printable(one.cell.text(row))) += '\n';
}

void RowPrinter::finish() {
  // strverscmp() puts 9 before 10, in counts, IDs and IPv4 addresses alike.
  const auto is_before = [](const Held& a, const Held& b) {
    return a.number != b.number ? a.number < b.number : ::strverscmp(a.key.c_str(), b.key.c_str()) < 0;
  };
  std::vector<const Held*> order(held_.size());
  std::ranges::transform(held_, order.begin(), [](const Held& held) { return &held; });
  std::ranges::stable_sort(order, [&](const Held* a, const Held* b) {
    return options_.reverse ? is_before(*b, *a) : is_before(*a, *b);
  });
  for (const Held* held : order) {
    std::string_view cells = held->cells;
    if (options_.json) array_.add(cells);
    for (size_t end = 0; (end = cells.find('\n')) != cells.npos; cells.remove_prefix(end + 1))
      table_.add(cells.substr(0, end));
  }
  options_.json ? array_.close() : table_.finish();
}

bool RowPrinter::shows(std::string_view column) const { return !options_.json && table_.has_printed(column); }

}  // namespace madmux::ctl
