// One busy connection goes to and fro between a supervisor and its holders, some of which are killed at work.

#include <sys/mman.h>

#include <atomic>
#include <random>

#include "tests/lab/sockets/fixture.hpp"

namespace madmux::lab {
namespace {

constexpr uint32_t kPasses = 10'000, kWindow = 32, kUntilKilled = UINT32_MAX;

// Holders receive straight into this shared memory, so that a message is either here or still unread.
struct Ledger {
  std::atomic<uint32_t> count;
  uint32_t numbers[1 << 20];  // the peer counts from 1
};

void read_one(int socket, Ledger& ledger) {
  uint32_t* const slot = &ledger.numbers[ledger.count];
  if (*slot == 0) require(::recv(socket, slot, sizeof *slot, 0) == sizeof *slot, "recv");
  // The peer's credit. After a kill it may be sent twice.
  if (*slot % (kWindow / 2) == 0) send_text(socket, text_of(bytes_of(*slot)));
  ++ledger.count;
}

struct Holder {
  // It drops the copy of the connection that fork() gives it, and so has only what it is passed.
  Holder(Socket& connection, Ledger& ledger)
      : pid(in_child([&] {
          connection = {};
          for (uint32_t wanted = 0;;) {
            const Socket socket = take_socket(pipe.far.get(), &wanted);
            if (wanted == kUntilKilled) send_text(pipe.far.get(), "at work");
            while (wanted-- > 0) read_one(socket.get(), ledger);
            pass_socket(pipe.far.get(), socket.get());
          }
        })) {
    pipe.far.reset();
  }
  ~Holder() {
    ::kill(pid, SIGKILL);
    EXPECT_EQ(status_of(pid), SIGKILL);
  }

  LocalPair pipe;
  pid_t pid;
};

// Keeps the window full until it is told to stop, and gives the last number that it has sent.
uint32_t stream_numbers(Plain& peer) {
  for (uint32_t sent = 0, credited = 0;;) {
    while (sent < credited + kWindow) peer.send(bytes_of(++sent));
    credited = value_of<uint32_t>(peer.receive());
    if (credited != 0) continue;
    peer.disconnect();
    return sent;
  }
}

using Passing = Sockets;

TEST_F(Passing, TenThousandPassesLoseNoMessage) {
  void* shared = ::mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  Ledger& ledger = *static_cast<Ledger*>(shared);
  Link link = connect();
  auto streamed = std::async(std::launch::async, stream_numbers, std::ref(*link.peer));

  const unsigned seed = std::random_device()();
  std::mt19937 random(seed);
  std::unique_ptr<Holder> holders[4];
  unsigned kills = 0;
  for (uint32_t pass = 0; pass < kPasses; ++pass) {
    auto& holder = holders[random() % std::size(holders)];
    if (!holder) holder = std::make_unique<Holder>(link.socket, ledger);
    const int pipe = holder->pipe.near.get();
    if (random() % 50 != 0) {
      pass_socket(pipe, link.socket.get(), 1 + random() % 2);
      link.socket = {};
      link.socket = take_socket(pipe);
      continue;
    }
    pass_socket(pipe, link.socket.get(), kUntilKilled);
    receive_text(pipe);
    ::usleep(random() % 2000);
    holder.reset();
    ++kills;
  }

  send_text(link.socket.get(), text_of(bytes_of(uint32_t{0})));
  uint32_t* end = ledger.numbers + ledger.count;
  if (*end != 0) ++end;
  while (::recv(link.socket.get(), end, sizeof *end, 0) > 0) ++end;
  const uint32_t sent = streamed.get();
  std::printf("%u passes, %u kills, %u messages, seed %u\n", kPasses, kills, sent, seed);
  ASSERT_EQ(end - ledger.numbers, sent);
  for (uint32_t i = 0; i < sent; ++i) ASSERT_EQ(ledger.numbers[i], i + 1);
  EXPECT_GT(kills, 100U);
  EXPECT_EQ(link.socket.error(), 0);
}

}  // namespace
}  // namespace madmux::lab
