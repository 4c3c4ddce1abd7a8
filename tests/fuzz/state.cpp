// Saved state: parsed as it is, and then, with its checksums mended, restored into a real worker.

#include <cstring>

#include "src/server/worker.hpp"
#include "tests/fuzz/input.hpp"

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

// It ends with this boot's ID, without which clients are not restored.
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
  append(file, {.table = Table::Daemon}, Encoder()(boot_id(), ClientId{1000}).bytes());
  return file;
}

struct NoEvents : WorkerEvents {
  void port_lost(const PortName& /*name*/, DetachedPort /*port*/) override {}
  void guest_gids_changed() override {}
  void close_slowly(UniqueFd /*fd*/) override {}
};

// What a daemon would do next: list it all, lose every client, and run its timers.
void wind_down(Worker& worker, Instant now) {
  HostService& host = worker.host();
  host.listeners(0, SIZE_MAX);
  host.sessions(0, SIZE_MAX);
  host.advance(now);
  for (const ProgramView& program : host.programs(kNoClient, SIZE_MAX)) worker.kick(program.client);
  while (!worker.guests().all().empty()) worker.kick(worker.guests().all().begin()->first);
  for (unsigned turn = 0; now != Instant::max(); ++turn) {
    require(turn < kTurnsMax, "timers do not spin");
    worker.router().advance(now);
    const Instant next = host.advance(now);
    now = std::max(now, std::min(next, worker.router().next_deadline()));
  }
}

}  // namespace
}  // namespace madmux::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace madmux;
  [[maybe_unused]] const auto as_it_is = SavedState::parse({data, data + size});
  const auto state = SavedState::parse(fuzz::mended({data, size}));
  if (!state) return 0;
  static EventLoop loop;
  static Mailbox mailbox(loop);
  static FdStore fd_store(mailbox);
  fuzz::NoEvents events;
  Worker worker({}, events, fd_store);  // It is never told to save, so it touches no file.
  if (worker.state().restore(*state, Worker::now())) fuzz::wind_down(worker, Worker::now());
  return 0;
}
