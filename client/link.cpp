#include "client/link.hpp"

#include <cerrno>
#include <utility>

#include "src/base/datagrams.hpp"

namespace madmux::client {
namespace {

using namespace library;

// A daemon that keeps hanging up on a new context has no descriptor to spare.
constexpr unsigned kDialsMax = 50;

}  // namespace

void IdRanges::add(const Range& range) {
  if (range.first < known_end_ || range.first >= range.end) return;
  known_end_ = range.end;
  (next() == 0 ? now_ : spare_) = range;
}

void IdRanges::use_next() {
  if (++now_.first == now_.end) now_ = std::exchange(spare_, {});
}

int Link::obstacle() const {
  if (failure_ == MADMUX_E_SYSTEM) errno = failure_errno_;
  if (!has_failed()) return note_absence(MADMUX_E_NO_DAEMON, Absence::NoAnswer);
  return note_absence(note_denial(failure_, denial_), Absence::NoSocket);
}

void Link::dial() {
  drop_socket();
  int error = ++dials_ > kDialsMax ? MADMUX_E_LIMIT : client::dial(target_.path, socket_);
  found_no_daemon_ = error == MADMUX_E_NO_DAEMON;
  if (target_.entrance && (found_no_daemon_ || error == MADMUX_E_DENIED))
    error = knock(target_.entrance->get(), socket_);
  if (error == 0 && !readiness_.add_socket(socket_.get())) error = MADMUX_E_SYSTEM;
  if (error == MADMUX_E_DENIED) denial_ = Denial::Socket;
  if (error != 0) return fail(error);
  send_datagram(socket_.get(), datagram_of(target_.hello));  // reading tells of a failure
}

void Link::drop_socket() {
  if (socket_) readiness_.remove_socket(socket_.get());
  socket_.reset();
  awaits_room_ = false;
  ++progress_;
}

// Before the Welcome, nobody keeps the socket yet, and so a restart closes it.
void Link::hung_up() { was_opened_ ? fail(MADMUX_E_LOST) : dial(); }

void Link::fail(int error) {
  if (has_failed()) return;
  failure_ = error;
  failure_errno_ = errno;
  drop_socket();
  target_.entrance.reset();
  receiver_.all_events_withdrawn();
  if (!was_opened_) receiver_.opened(error);
  calls_.fail_all(error);
}

void Link::give_socket_to(PrivateFd& heir) {
  readiness_.remove_socket(socket_.get());
  heir.take_from(socket_);
  fail(MADMUX_E_LOST);
}

void Link::flush() {
  flush_to_ = calls_.last();
  if (!awaits_room_) send_calls();
}

// After a failure that is no lack of room, reading finds what the daemon still said, and then its hang-up.
void Link::send_calls() {
  if (!is_up()) return;
  bool is_full = false;
  while (calls_.last_sent() < flush_to_) {
    const size_t count = calls_.pack(outgoing_);
    if (send_datagram(socket_.get(), outgoing_, calls_.next_descriptor())) {
      calls_.mark_sent(count);
    } else if (errno == ETOOMANYREFS) {  // the user has as many descriptors in flight as it may have open
      calls_.cancel(calls_.last_sent() + 1, MADMUX_E_LIMIT);
      ++progress_;
    } else {
      is_full = errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM;
      break;
    }
  }
  if (is_full == awaits_room_) return;
  awaits_room_ = is_full;
  readiness_.await_room(socket_.get(), is_full);
  ++progress_;
}

void Link::advance(size_t datagrams) {
  while (socket_ && datagrams-- > 0 && receive()) continue;
  send_calls();
}

// False if there is nothing more to read.
bool Link::receive() {
  const ssize_t size = ::recv(socket_.get(), incoming_.data(), incoming_.size(), MSG_DONTWAIT);
  if (size < 0 && errno == EAGAIN) return false;
  if (size < 0 && (errno == EINTR || errno == ECONNRESET))
    return true;  // what was sent before it is still there
  if (size <= 0) {
    hung_up();
    return false;
  }
  ++progress_;
  try {
    if (const int error = decode(std::span(incoming_).first(size))) fail(error);
  } catch (const std::bad_alloc&) {
    fail(MADMUX_E_LOST);  // which ends the context, rather than go on with a part of the datagram lost
  }
  return static_cast<bool>(socket_);
}

int Link::welcomed(const Welcome& welcome) {
  if (welcome.error != 0) return welcome.error < 0 ? welcome.error : MADMUX_E_PROTOCOL;
  daemons_path_ = welcome.socket_path;
  daemons_path_.back() = 0;
  if (std::exchange(was_opened_, true)) {
    receiver_.all_events_withdrawn();
    return 0;
  }
  target_.entrance.reset();
  flush_to_ = calls_.last();
  receiver_.opened(0);
  return 0;
}

int Link::decode(ByteView datagram) {
  // It was only restarting, and dialling gives more rights than knocking.
  if (!was_opened_ && found_no_daemon_ && is_daemon_listening(target_.path)) {
    dial();
    return 0;
  }
  auto reader = Reader::of(datagram);
  if (!reader) return diagnose(datagram);
  std::shared_ptr<const Attachment> attachment;
  while (const auto record = reader->next()) {
    switch (static_cast<Notice>(record->header.type)) {
      case Notice::Welcome:
        if (const int error = welcomed(record->as<Welcome>())) return error;
        break;
      case Notice::Range: ids_.add(record->as<Range>()); break;
      case Notice::Details: attachment = std::make_shared<Attachment>(record->as<Details>()); break;
      case Notice::Port: attachment = std::make_shared<Attachment>(record->as<Port>()); break;
      case Notice::PortGid: attachment = std::make_shared<Attachment>(record->as<PortGid>()); break;
      case Notice::Event: receiver_.event_arrived(record->as<EventRecord>(), std::move(attachment)); break;
      case Notice::Withdrawal: receiver_.event_withdrawn(record->as<Withdrawal>().event); break;
      case Notice::Result: {
        const auto result = record->as<Result>();
        Answer answer{result.error, result.new_id, result.user_data, std::move(attachment)};
        if (result.error > 0 || !calls_.answer(result.sequence, std::move(answer))) return MADMUX_E_PROTOCOL;
        break;
      }
      default: return MADMUX_E_PROTOCOL;
    }
  }
  sure_creates_ = reader->header.sure_creates;
  return is_up() && calls_.confirm(reader->header.sequence) ? 0 : MADMUX_E_PROTOCOL;
}

}  // namespace madmux::client
