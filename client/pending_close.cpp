#include "client/pending_close.hpp"

#include <utility>

namespace madmux::client {
namespace {

struct PendingClose {
  SocketPath path;
  library::Key key;
};
struct PendingCloses {
  std::array<PendingClose, 32> closes;
  size_t count;
};
constinit PendingCloses pending{};

}  // namespace

void send_close(const SocketPath& path, const library::Key& key) {
  PrivateFd socket;
  library::Request hello{.op = library::Op::Hello,
                         .small = static_cast<uint32_t>(library::ContextRole::Returning)};
  hello.body.key = key;
  if (dial(path, socket) == 0 && send_request(socket.get(), hello) == 0) {
    send_request(socket.get(), {.op = library::Op::Close});
    // A daemon that is slower than this still finds both messages.
    const Deadline deadline = Clock::now() + std::chrono::seconds(1);
    for (library::Reply reply; receive_reply(socket.get(), reply, deadline) == 0;) continue;
    return;
  }
  const std::lock_guard held(process_lock());
  if (pending.count < pending.closes.size()) pending.closes[pending.count++] = {path, key};
}

void send_pending_closes() {
  std::unique_lock held(process_lock());
  const PendingCloses due = std::exchange(pending, {});
  held.unlock();
  for (size_t i = 0; i < due.count; ++i) send_close(due.closes[i].path, due.closes[i].key);
}

}  // namespace madmux::client
