// Saved state: parsed as it is, and then, with its checksums mended, restored into the real core.

#include <cstring>

#include "src/server/state_keeper.hpp"
#include "tests/fuzz/input.hpp"
#include "tests/support/core_in_memory.hpp"

namespace madmux::fuzz {
namespace {

constexpr unsigned kTurnsMax = 100'000;

void append(std::vector<uint8_t>& file, RecordHeader header, std::span<const uint8_t> value) {
  header.value_size = static_cast<uint16_t>(value.size());
  header.checksum = record_checksum(header, value);
  const size_t at = file.size();
  file.resize(at + record_size(value.size()));
  std::memcpy(&file[at], &header, sizeof header);
  std::copy(value.begin(), value.end(), file.data() + at + sizeof header);
}

// It ends with the core's boot ID, without which clients are not restored.
std::vector<uint8_t> mended(Input input) {
  const auto start = input.take(sizeof(StateHeader));
  std::vector<uint8_t> file(start.begin(), start.end());
  file.resize(offsetof(StateHeader, written_words));
  file.resize(sizeof(StateHeader));
  RecordHeader header;
  for (std::span<const uint8_t> bytes; (bytes = input.take(sizeof header)).size() == sizeof header;) {
    std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
    const auto padded = input.take(record_size(header.value_size) - sizeof header);
    if (header.key >> 26 == 0) header.key &= 0xffff;  // a table with a long gap is slow to walk
    append(file, header, padded.first(std::min<size_t>(header.value_size, padded.size())));
  }
  append(file, {.table = Table::Daemon}, Encoder()(std::string("boot"), ClientId{1000}).bytes());
  return file;
}

// What a daemon would do next: show it all, lose every client, and run its timers.
void wind_down(Core& core, Instant now) {
  std::vector<ClientId> contexts;
  for (const auto& [id, context] : core.programs().contexts.all()) contexts.push_back(id);
  for (const ClientId context : contexts) {
    const std::set<cm::Id> ids = core.programs().ids.owned_by(context);
    uint64_t sequence = UINT32_MAX;
    for (const library::Op op : {library::Op::ReturnEvent, library::Op::Query, library::Op::TakeEvent,
                                 library::Op::Listen, library::Op::Establish, library::Op::Disconnect}) {
      for (const cm::Id id : ids) core.call(context, {.op = op, .sequence = ++sequence, .id = id}, now);
    }
    core.close_context(context, now);
  }
  while (!core.guests().empty()) core.remove_guest(core.guests().begin()->first, now);
  for (unsigned turn = 0; now != Instant::max(); ++turn) {
    require(turn < kTurnsMax, "timers do not spin");
    core.advance(now);
    now = std::max(now, core.next_deadline());
  }
}

}  // namespace
}  // namespace madmux::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace madmux;
  [[maybe_unused]] const auto as_it_is = SavedState::parse({data, data + size});
  const auto state = SavedState::parse(fuzz::mended({data, size}));
  if (!state) return 0;
  constexpr Instant kNow{std::chrono::hours(1000)};
  test::QuietOutputs outputs;
  Journal journal("");  // It is never told to save, so it touches no file.
  outputs.core = std::make_unique<Core>(outputs, journal, 1, "boot");
  if (StateKeeper(*outputs.core, journal, {}).restore(*state, kNow)) fuzz::wind_down(*outputs.core, kNow);
  return 0;
}
