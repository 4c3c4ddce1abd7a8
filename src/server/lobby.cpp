#include "src/server/lobby.hpp"

#include "proto/library.hpp"

namespace madmux {

Lobby::Lobby(EventLoop& loop, UniqueFd listener, size_t room, OnHello on_hello,
             std::function<void()> on_refusal)
    : loop_(loop),
      room_(room),
      on_hello_(std::move(on_hello)),
      on_refusal_(std::move(on_refusal)),
      buffer_(library::kDatagramBytesMax + 1),
      acceptor_(loop, std::move(listener),
                [this](UniqueFd socket) { socket ? accept(std::move(socket)) : on_refusal_(); }) {}

void Lobby::accept(UniqueFd socket) {
  if (waiting_.size() >= room_) {
    waiting_.erase(waiting_.begin());
    on_refusal_();
  }
  const uint64_t number = accepted_++;
  waiting_[number] =
      std::make_unique<ProgramSocket>(loop_, std::move(socket), [this, number] { greet(number); });
  greet(number);
}

void Lobby::greet(uint64_t number) {
  const auto message = waiting_.at(number)->receive(buffer_);
  if (!message) return;
  std::unique_ptr<ProgramSocket> socket = std::move(waiting_.extract(number).mapped());
  if (!message->empty()) on_hello_(std::move(socket), *message);
}

}  // namespace madmux
