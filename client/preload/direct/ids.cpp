#include "client/preload/direct/ids.hpp"

#include <algorithm>

#include "client/preload/direct/sparse_array.hpp"

namespace madmux::preload::direct {
namespace {

constexpr size_t kNumbers = size_t{1} << kNumberBits;
constexpr unsigned kGenerations = 128;  // librdmacm needs handles that are positive as an int

// For each generation of a number: 0, or if it is retired, 1 more than the events that were read.
using Generations = std::array<std::atomic<uint32_t>, kGenerations>;

// Apart, so that a client, which needs only the first, touches no page of the others.
constinit SparseArray<IdRecord, kNumbers> records;
constinit SparseArray<Event, kNumbers> saved_events;
constinit SparseArray<Generations, kNumbers> retired;

std::atomic<uint32_t>* find_generation(Handle handle) {
  Generations* generations = retired.find(number_of(handle));
  return generations && handle >> kNumberBits < kGenerations ? &(*generations)[handle >> kNumberBits]
                                                             : nullptr;
}

Handle unused_handle(Number id) {
  Generations* generations = retired.find(id);
  if (!generations) return id;
  auto unused = std::ranges::find(*generations, 0U, [](const auto& entry) { return entry.load(); });
  // All are retired only in a program that does not destroy what it exports.
  if (unused == generations->end()) *--unused = 0;
  return id | static_cast<Handle>(unused - generations->begin()) << kNumberBits;
}

}  // namespace

IdRecord* start_record(Number id, Role role, uint64_t uid) {
  IdRecord* record = saved_events.make(id) ? records.make(id) : nullptr;
  if (!record) return nullptr;
  record->handle = unused_handle(id);
  record->uid = uid;
  record->role = role;
  return record;
}

IdRecord* find_record(Number id) { return records.find(id); }

bool has_role(Number id, Role role) {
  const IdRecord* record = find_record(id);
  return record && record->role == role;
}

Event& saved_event(Number id) { return *saved_events.find(id); }

bool prepare_to_retire(Handle handle) { return retired.make(number_of(handle)) != nullptr; }

void retire(Handle handle, uint32_t events_read) { *find_generation(handle) = events_read + 1; }

std::optional<uint32_t> events_of_retired(Handle handle) {
  const std::atomic<uint32_t>* generation = find_generation(handle);
  const uint32_t entry = generation ? generation->load() : 0;
  return entry != 0 ? std::optional(entry - 1) : std::nullopt;
}

void free_retired(Handle handle) { *find_generation(handle) = 0; }

}  // namespace madmux::preload::direct
