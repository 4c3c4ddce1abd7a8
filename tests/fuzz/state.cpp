// Saved state: parsed as it is, and then, with its checksums mended, restored into the real core.

#include <cstring>

#include "src/server/saved_core.hpp"
#include "tests/fuzz/input.hpp"
#include "tests/support/core_in_memory.hpp"
#include "tests/support/memory_storage.hpp"
#include "tests/support/speaker.hpp"

namespace madmux::fuzz {
namespace {

constexpr unsigned kTurnsMax = 100'000;

void append(std::vector<uint8_t>& file, SavedHeader header, std::span<const uint8_t> value) {
  std::array<uint8_t, record_size(UINT16_MAX)> buffer;
  const auto record = seal_record(header, value, buffer);
  file.insert(file.end(), record.begin(), record.end());
}

// It ends with the core's boot ID, without which clients are not restored.
std::vector<uint8_t> mended(Input input) {
  const auto start = input.take(sizeof(StateHeader));
  std::vector<uint8_t> file(start.begin(), start.end());
  file.resize(offsetof(StateHeader, written_words));
  file.resize(sizeof(StateHeader));
  SavedHeader header;
  for (std::span<const uint8_t> bytes; (bytes = input.take(sizeof header)).size() == sizeof header;) {
    std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
    const auto padded = input.take(record_size(header.value_size) - sizeof header);
    if (header.key >> 26 == 0) header.key &= 0xffff;  // a table with a long gap is slow to walk
    append(file, header, padded.first(std::min<size_t>(header.value_size, padded.size())));
  }
  append(file, {.table = Table::Daemon}, Encoder()(std::string("boot"), ClientId{1000}).bytes());
  return file;
}

// Reads the events of a program or an event channel, and calls on each of its IDs.
void use_ids_of(Core& core, const cm::Context& context, test::Speaker& speaker, Instant now) {
  const ClientId caller = context.client();
  const auto call = [&](const test::Call& one) { core.call(caller, speaker.say({one}), {}, now); };
  for (const library::Bytes& datagram : core.collect(context.id)) speaker.hear(datagram);
  for (const test::HeardEvent& heard : std::exchange(speaker.events, {})) call(library::Take{heard.number});
  for (const cm::Id id : std::set(core.programs().ids.owned_by(context.id))) {
    for (const test::Call& one : std::initializer_list<test::Call>{
             library::Query{id}, library::Listen{id}, library::Establish{id}, library::Disconnect{id}})
      call(one);
  }
}

// What a daemon would do next: show it all, lose every client, and run its timers.
void wind_down(Core& core, Instant now) {
  std::vector<ClientId> contexts;
  std::map<ClientId, test::Speaker> speakers;
  for (const auto& [id, context] : core.programs().contexts.all()) contexts.push_back(id);
  for (const ClientId id : contexts) {
    const cm::Context* context = core.programs().contexts.find(id);
    if (!context || context->role == cm::Role::HandOff) continue;
    if (context->role == cm::Role::Program) {
      core.welcome(id, {}, now);
      speakers[id].sequence = UINT32_MAX;
    }
    use_ids_of(core, *context, speakers.at(context->client()), now);
  }
  for (const ClientId id : contexts) {
    if (id % 2 == 0 && core.programs().contexts.find(id)) core.abandon_context(id, now);
    core.close_context(id, now);
  }
  while (!core.guests().empty()) core.remove_guest(core.guests().begin()->first, now);
  for (unsigned turn = 0; now != Instant::max(); ++turn) {
    require(turn < kTurnsMax, "timers do not spin");
    core.advance(now);
    now = std::max(now, core.next_deadline());
  }
}

struct SilentSavedCore : SavedCore {
  using SavedCore::SavedCore;
  void report(LogLevel /*level*/, const std::string& /*text*/) override {}
};

bool has_no_flaw(Storage& storage, Instant now) {
  test::MemoryRecords records;
  const auto take = [&](const SavedRecord& record) {
    records.put(record.table, record.key, record.value);
    return true;
  };
  auto state = SavedState::load(storage, "state");
  test::QuietOutputs outputs;
  outputs.core = std::make_unique<Core>(outputs, records, 1, "boot");
  return state && state->replay(take) && records.restore(*outputs.core, now, false);
}

// The file is appended to and rewritten meanwhile, and must then be good for another start.
void start_on(std::vector<uint8_t> file) {
  constexpr Instant kNow{std::chrono::hours(1000)};
  test::MemoryStorage storage;
  storage.put("state", std::move(file));
  auto state = SavedState::load(storage, "state");
  if (!state) return;
  test::QuietOutputs outputs;
  Journal journal(storage, "state", {.growth = 4096});
  outputs.core = std::make_unique<Core>(outputs, journal, 1, "boot");
  SilentSavedCore saved(*outputs.core, journal);
  if (!saved.restore(std::move(*state), kNow)) return;
  StateSaver(journal, saved).start(kNow);
  require(!journal.is_saving() || has_no_flaw(storage, kNow),
          "what a start has discarded is gone from the file");
  wind_down(*outputs.core, kNow);
  require(!journal.is_saving() || SavedState::load(storage, "state"),
          "a file that was kept up can be loaded");
}

}  // namespace
}  // namespace madmux::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  madmux::fuzz::start_on({data, data + size});
  madmux::fuzz::start_on(madmux::fuzz::mended({data, size}));
  return 0;
}
