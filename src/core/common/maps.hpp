#pragma once

#include <cassert>
#include <cstddef>
#include <utility>

namespace madmux {

// Null if there is none.
template <typename Map>
auto* find_in(Map& map, const typename Map::key_type& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

// Zero, or empty, if there is none.
template <typename Map>
const typename Map::mapped_type& value_in(const Map& map, const typename Map::key_type& key) {
  static const typename Map::mapped_type kNothing{};
  const auto* found = find_in(map, key);
  return found ? *found : kNothing;
}

// Gives the new count. One that reaches zero is erased.
template <typename Map>
auto add_count(Map& counts, const typename Map::key_type& key, ptrdiff_t change) {
  const auto entry = counts.try_emplace(key).first;
  assert(std::cmp_greater_equal(entry->second, -change));
  const auto count = entry->second += change;
  if (count == 0) counts.erase(entry);
  return count;
}

}  // namespace madmux
