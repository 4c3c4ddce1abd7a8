#include "client/pending_close.hpp"

#include <poll.h>

#include <utility>

namespace madmux::client {
namespace {

// A daemon that is slower than this still finds the message.
constexpr int kWaitMs = 1000;

struct PendingClose {
  DaemonAddress daemon;
  library::Key key;
};
struct PendingCloses {
  std::array<PendingClose, 32> closes;
  size_t count;
};
constinit PendingCloses pending{};

}  // namespace

void send_close(const DaemonAddress& daemon, const library::Key& key, bool may_wait) {
  PrivateFd socket;
  if (dial(daemon, socket) == 0 &&
      send_datagram(socket.get(), library::datagram_of(library::Hello{.key = key, .closing = 1}))) {
    pollfd hung_up{socket.get(), POLLIN, 0};
    if (may_wait) ::poll(&hung_up, 1, kWaitMs);
    return;
  }
  const std::lock_guard held(process_lock());
  if (pending.count < pending.closes.size()) pending.closes[pending.count++] = {daemon, key};
}

void send_pending_closes(bool may_wait) {
  std::unique_lock held(process_lock());
  const PendingCloses due = std::exchange(pending, {});
  held.unlock();
  for (size_t i = 0; i < due.count; ++i) send_close(due.closes[i].daemon, due.closes[i].key, may_wait);
}

}  // namespace madmux::client
