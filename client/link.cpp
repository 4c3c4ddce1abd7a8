#include "client/link.hpp"

#include <cerrno>
#include <utility>

namespace madmux::client {
namespace {

using namespace library;
using namespace std::chrono_literals;

// A call that waits tries often. A program that only polls is prompted less often.
constexpr auto kDialSpacing = 10ms, kRedialPrompt = 100ms;
// A daemon that keeps hanging up on a new context has no descriptor to spare.
constexpr unsigned kHangUpsMax = 50;

int diagnose(std::span<const uint8_t> datagram) {
  library::Preamble theirs{.magic = 0};
  if (datagram.size() >= sizeof theirs)
    std::memcpy(static_cast<void*>(&theirs), datagram.data(), sizeof theirs);
  return theirs.magic == kPreamble.magic && theirs != kPreamble ? MADMUX_E_VERSION : MADMUX_E_PROTOCOL;
}

}  // namespace

int Link::obstacle() const {
  if (obstacle_ == MADMUX_E_SYSTEM) errno = obstacle_errno_;
  return obstacle_;
}

void Link::use_id() {
  if (++ranges_.front().first == ranges_.front().end) ranges_.pop_front();
}

void Link::dial() {
  Hello hello = target_.hello;
  hello.key = welcome_.key;
  hello.events_after = calls_.size() > 0 ? calls_.last() : 0;  // among them are the events that were taken
  const Bytes greeting = datagram_of(hello);
  int error = client::dial(daemon(), socket_);
  if (error == 0 && !readiness_.add_socket(socket_.get())) error = MADMUX_E_SYSTEM;
  obstacle_ = error < 0 ? error : MADMUX_E_NO_DAEMON;
  obstacle_errno_ = errno;
  ++progress_;
  if (error == 0) state_ = State::Greeting;
  if (error == kBusy || (error == 0 && !send_datagram(socket_.get(), greeting))) return hung_up();
  if (error == 0) return;
  socket_.reset();
  // To a context that returns, even a refusal may pass: a new socket has its final mode only after a moment.
  if (!was_opened() && !(target_.await_restart && error == MADMUX_E_NO_DAEMON)) fail(error);
}

void Link::renumber(const std::function<void()>& action) {
  if (socket_) readiness_.remove_socket(socket_.get());
  action();
  if (socket_ && readiness_.add_socket(socket_.get())) readiness_.await_room(socket_.get(), awaits_room_);
}

void Link::drop_socket() {
  if (socket_) readiness_.remove_socket(socket_.get());
  socket_.reset();
  awaits_room_ = false;
  ++progress_;
  receiver_.link_dropped();
}

void Link::hung_up() {
  if (!redials_) return fail(MADMUX_E_NO_DAEMON);
  if (!was_opened() && ++hang_ups_ == kHangUpsMax) return fail(MADMUX_E_LIMIT);
  drop_socket();
  if (state_ == State::Up) {
    away_since_ = Clock::now();
    readiness_.set_timer(kRedialPrompt);
  }
  state_ = State::Away;
}

void Link::fail(int error) {
  if (state_ == State::Failed) return;
  state_ = State::Failed;
  obstacle_ = error;
  drop_socket();
  if (!was_opened()) receiver_.opened(error);
  calls_.fail_all(error);
}

void Link::flush() {
  flush_to_ = calls_.last();
  if (!awaits_room_) send_calls();
}

// After a failure that is no lack of room, reading finds what the daemon still said, and then its hang-up.
void Link::send_calls() {
  if (state_ != State::Up) return;
  bool is_full = false;
  while (calls_.last_sent() < flush_to_) {
    const size_t count = calls_.pack(outgoing_);
    if (count == 0) break;
    if (!send_datagram(socket_.get(), outgoing_)) {
      is_full = errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM;
      break;
    }
    calls_.mark_sent(count);
  }
  if (is_full == awaits_room_) return;
  awaits_room_ = is_full;
  readiness_.await_room(socket_.get(), is_full);
  ++progress_;
}

void Link::advance(size_t datagrams) {
  if (state_ == State::Up) {
    while (datagrams-- > 0 && receive()) continue;
  }
  if ((state_ == State::Away || state_ == State::Greeting) && Clock::now() >= next_dial_) {
    next_dial_ = Clock::now() + kDialSpacing;
    readiness_.set_timer(kRedialPrompt);
    if (state_ == State::Away) dial();
  }
  if (state_ == State::Greeting) {
    while (receive()) continue;
  }
  send_calls();
}

// False if there is nothing more to read.
bool Link::receive() {
  const auto passed = calls_.awaits_descriptor() ? std::make_shared<PrivateFd>() : nullptr;
  const ssize_t size = receive_datagram(socket_.get(), incoming_, passed.get());
  if (size < 0 && errno == EAGAIN) return false;
  if (size < 0 && (errno == EINTR || errno == ECONNRESET))
    return true;  // what was sent before it is still there
  if (size <= 0) {
    hung_up();
    return false;
  }
  ++progress_;
  try {
    if (const int error = decode(std::span(incoming_).first(size), passed)) fail(error);
  } catch (const std::bad_alloc&) {
    hung_up();  // which ends the context, rather than go on with a part of the datagram lost
  }
  return static_cast<bool>(socket_);
}

int Link::welcomed(const Welcome& welcome) {
  if (state_ != State::Greeting || welcome.error > 0) return MADMUX_E_PROTOCOL;
  if (welcome.error != 0) return welcome.error;
  if (welcome.key.context == 0) return MADMUX_E_PROTOCOL;
  const bool is_first = !was_opened();
  welcome_ = welcome;
  welcome_.socket_path[sizeof welcome_.socket_path - 1] = 0;
  state_ = State::Up;
  readiness_.set_timer({});
  calls_.send_again();
  flush_to_ = calls_.last();
  if (is_first) receiver_.opened(0);
  return 0;
}

int Link::decode(std::span<const uint8_t> datagram, const std::shared_ptr<PrivateFd>& passed) {
  auto reader = Reader::of(datagram);
  if (!reader) return diagnose(datagram);
  std::shared_ptr<const Attachment> attachment;
  while (const auto record = reader->next()) {
    switch (static_cast<Notice>(record->header.type)) {
      case Notice::Welcome:
        if (const int error = welcomed(record->as<Welcome>())) return error;
        break;
      case Notice::Range:
        if (const auto range = record->as<Range>(); range.first >= ranges_end_ && range.first < range.end) {
          ranges_.push_back(range);
          ranges_end_ = range.end;
        }
        break;
      case Notice::Details: attachment = std::make_shared<Attachment>(record->as<Details>()); break;
      case Notice::Port: attachment = std::make_shared<Attachment>(record->as<Port>()); break;
      case Notice::PortGid: attachment = std::make_shared<Attachment>(record->as<PortGid>()); break;
      case Notice::Event: receiver_.event_arrived(record->as<EventRecord>(), std::move(attachment)); break;
      case Notice::Withdrawal: receiver_.event_withdrawn(record->as<Withdrawal>().event); break;
      case Notice::Result: {
        const auto result = record->as<Result>();
        Answer answer{result.error, result.new_id, result.user_data, std::move(attachment)};
        if (result.has_descriptor) answer.descriptor = passed;
        if (result.error > 0 || !calls_.answer(result.sequence, std::move(answer))) return MADMUX_E_PROTOCOL;
        break;
      }
      default: break;  // of a later daemon
    }
  }
  sure_creates_ = reader->header.sure_creates;
  return is_up() && calls_.confirm(reader->header.sequence) ? 0 : MADMUX_E_PROTOCOL;
}

}  // namespace madmux::client
