#include "src/server/lobby.hpp"

#include "proto/library.hpp"

namespace madmux {
namespace {

constexpr size_t kBeforeHelloMax = 64;

}  // namespace

Lobby::Lobby(EventLoop& loop, OnHello on_hello, std::function<void()> on_refusal)
    : loop_(loop),
      on_hello_(std::move(on_hello)),
      on_refusal_(std::move(on_refusal)),
      buffer_(library::kDatagramBytesMax + 1) {}

void Lobby::add(UniqueFd socket, bool is_invited) {
  if (!socket) return on_refusal_();
  if (waiting_.size() >= kBeforeHelloMax) {
    waiting_.erase(waiting_.begin());
    on_refusal_();
  }
  const uint64_t number = added_++;
  waiting_[number] =
      std::make_unique<ProgramSocket>(loop_, std::move(socket), [=, this] { greet(number, is_invited); });
  greet(number, is_invited);
}

void Lobby::greet(uint64_t number, bool is_invited) {
  const auto hello = waiting_.at(number)->receive(buffer_);
  if (!hello) return;
  std::unique_ptr<ProgramSocket> socket = std::move(waiting_.extract(number).mapped());
  if (!hello->bytes.empty()) on_hello_(std::move(socket), hello->bytes, is_invited);
}

}  // namespace madmux
