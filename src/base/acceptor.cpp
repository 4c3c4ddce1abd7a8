#include "src/base/acceptor.hpp"

#include <fcntl.h>
#include <sys/socket.h>

namespace madmux {
namespace {

constexpr int kAcceptsPerTurn = 16;
constexpr std::chrono::milliseconds kPause{100};

UniqueFd open_spare() { return UniqueFd(::open("/dev/null", O_RDONLY | O_CLOEXEC)); }

}  // namespace

Acceptor::Acceptor(EventLoop& loop, UniqueFd listener, std::function<void(UniqueFd)> on_accept,
                   DescriptorUser user)
    : listener_(std::move(listener)),
      user_(user),
      spare_(open_spare()),
      on_accept_(std::move(on_accept)),
      watch_(loop, listener_.get(), [this](int) { accept_some(); }),
      pause_(loop, [this] { watch_.watch(FdWatch::kReadable); }) {}

void Acceptor::accept_some() {
  const auto accept_one = [this] {
    return UniqueFd(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  };
  for (int turn = 0; turn < kAcceptsPerTurn; ++turn) {
    UniqueFd client = accept_one();
    if (!client && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)) return;
    if (!client) {
      spare_.reset();
      const bool turned_away = static_cast<bool>(accept_one());
      spare_ = open_spare();
      if (!turned_away) {
        watch_.watch(0);
        return pause_.start(kPause);
      }
    }
    if (!may_keep_descriptor(user_, client.get())) client.reset();
    on_accept_(std::move(client));
  }
}

}  // namespace madmux
