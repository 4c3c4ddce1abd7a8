#include "client/farewells.hpp"

#include <utility>

namespace madmux::client {
namespace {

struct Farewell {
  SocketPath path;
  library::Key key;
};
struct Owed {
  std::array<Farewell, 32> farewells;
  size_t count;
};
constinit Owed owed{};

}  // namespace

void say_farewell(const SocketPath& path, const library::Key& key) {
  PrivateFd socket;
  library::Request hello{.op = library::Op::Hello, .small = static_cast<uint32_t>(library::Role::Returning)};
  hello.body.key = key;
  if (dial(path, socket) == 0 && send_request(socket.get(), hello) == 0) {
    send_request(socket.get(), {.op = library::Op::Close});
    // A daemon that is slower than this still finds both messages.
    const Deadline deadline = Clock::now() + std::chrono::seconds(1);
    for (library::Reply reply; receive_reply(socket.get(), reply, deadline) == 0;) continue;
    return;
  }
  const std::lock_guard held(process_lock());
  if (owed.count < owed.farewells.size()) owed.farewells[owed.count++] = {path, key};
}

void say_owed_farewells() {
  std::unique_lock held(process_lock());
  const Owed due = std::exchange(owed, {});
  held.unlock();
  for (size_t i = 0; i < due.count; ++i) say_farewell(due.farewells[i].path, due.farewells[i].key);
}

}  // namespace madmux::client
