#include "client/preload/daemon.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <utility>

#include "client/open.hpp"
#include "src/base/datagrams.hpp"

namespace madmux::preload {
namespace {

using namespace library;
using namespace std::chrono_literals;
using client::Clock;

constexpr std::chrono::milliseconds kPatience = 30s, kWithLock = 20ms;
// Each quiet call may fail, and the daemon stops reading while its answers find no room. So the calls
// since the last read, and those that were still in the socket then, must be fewer than its side has room
// for.
constexpr uint64_t kCallsBetweenReads = 32;
constexpr int kSendBuffer = 48 * 1024;  // Linux doubles it, which gives under half of the default

}  // namespace

int DaemonLink::open_context(int hand_off, const Ticket& ticket, client::Context& opened) {
  const client::Link::Target by_door{dialled_path_, {}, door_};
  return lock_.without([&] {
    if (hand_off >= 0) return client::open_for(hand_off, ticket, {}, opened);
    const int error = client::open_chosen({}, opened);
    if (!by_door.entrance || (error != MADMUX_E_DENIED && error != MADMUX_E_NO_DAEMON)) return error;
    const int result = client::open_at({}, by_door, opened);
    return result == MADMUX_E_TAKEN ? error : result;
  });
}

int DaemonLink::link(int hand_off, const Ticket& ticket) {
  client::Context opened;
  if (const int error = socket_ ? 0 : open_context(hand_off, ticket, opened)) return error;
  if (!socket_) {
    for (Bytes* buffer : {&unsent_, &datagram_}) buffer->reserve(kDatagramBytesMax);
    client::Link& link = opened->link();
    dialled_path_ = link.dialled_path();
    daemons_path_ = link.daemons_path();
    ids_ = link.ids();
    link.give_socket_to(socket_);
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &kSendBuffer, sizeof kSendBuffer);
    door_.reset();
    door_is_own_ = false;
    ++epoch_;
  } else if (opened) {  // another thread was faster
    lock_.without([&] { opened.reset(); });
  }
  return hand_off >= 0 && ticket.socket_path != daemons_path_ ? MADMUX_E_WRONG_DAEMON : 0;
}

// Numbers go on from the last link's, so that a call that still waits is not taken for a new one.
void DaemonLink::unlink() {
  socket_.reset();
  unsent_.clear();
  unsent_from_ = 0;
  last_sent_ = last_;
  sure_creates_ = 0;
  is_urgent_ = is_away_ = false;
}

int DaemonLink::post_create(Create create, uint8_t flags, madmux_id& id) {
  if (const int error = wait_until(Wait::ForResult, [this] { return ids_.next() != 0; })) return error;
  id = create.id = ids_.next();
  ids_.use_next();
  last_create_ = post(create, flags);
  last_create_error_ = 0;
  is_create_noted_ = flags & RecordHeader::kNoted;
  sure_creates_ -= sure_creates_ > 0;
  return 0;
}

// False if the socket is full. After any other failure, reading finds the hang-up.
bool DaemonLink::send_some() {
  datagram_.clear();
  append_bytes(datagram_, Header{.sequence = last_sent_ + 1});
  ByteView rest = ByteView(unsent_).subspan(unsent_from_);
  uint64_t count = 0;
  for (; !rest.empty() && count < kCallsPerDatagramMax; ++count) {
    const ByteView record = rest.first(sizeof(RecordHeader) + value_of<RecordHeader>(rest).size);
    const bool must_be_first = descriptors_.contains(last_sent_ + 1 + count) ||
                               record.front() == static_cast<uint8_t>(Op::CheckEventChannel);
    if ((count > 0 && must_be_first) || datagram_.size() + record.size() > kDatagramBytesMax) break;
    datagram_.insert(datagram_.end(), record.begin(), record.end());
    rest = rest.subspan(record.size());
  }
  const auto passed = descriptors_.find(last_sent_ + 1);
  // If the descriptor cannot go, as past the user's limit on those in flight, the daemon refuses the call.
  if (!send_datagram(socket_.get(), datagram_, passed == descriptors_.end() ? -1 : passed->second) &&
      (errno == EAGAIN || !send_datagram(socket_.get(), datagram_)))
    return false;
  last_sent_ += count;
  if (rest.empty()) unsent_.clear();
  unsent_from_ = unsent_.size() - rest.size();
  return true;
}

// False if nothing waits.
bool DaemonLink::receive() {
  last_read_at_ = last_sent_;
  const ssize_t size = ::recv(socket_.get(), incoming_.data(), incoming_.size(), MSG_DONTWAIT);
  if (size < 0 && errno != EBADF) return errno == ECONNRESET;
  auto reader = Reader::of(ByteView(incoming_).first(std::max<ssize_t>(size, 0)));
  if (!reader) {
    unlink();
    return false;
  }
  is_away_ = false;
  if (reader->header.sequence >= last_create_ || reader->header.sure_creates == 0)
    sure_creates_ = reader->header.sure_creates;
  std::optional<Record> details;
  while (const auto record = reader->next()) {
    if (record->is<Range>()) ids_.add(record->as<Range>());
    if (record->is<Details>()) details = record;
    if (!record->is<Result>()) continue;
    const auto result = record->as<Result>();
    if (result.sequence == last_create_ && !is_create_noted_) last_create_error_ = result.error;
    if (const auto found = awaited_.find(result.sequence); found != awaited_.end()) {
      const bool was_not_created = result.error == MADMUX_E_UNKNOWN_ID && last_create_error_ != 0;
      found->second = {was_not_created ? std::exchange(last_create_error_, 0) : result.error, result.new_id,
                       details ? details->as<Details>() : Details{}};
    }
    details.reset();
  }
  return true;
}

template <typename IsDone>
int DaemonLink::wait_until(Wait wait, IsDone is_done) {
  const uint64_t linked = epoch();
  const client::Deadline start = Clock::now();
  for (bool has_looked_for_daemon = false; linked != 0 && epoch() == linked;) {
    while (last_sent_ < last_ && is_urgent_ && send_some()) continue;
    if (is_done()) return 0;
    const auto waited = Clock::now() - start;
    if (wait == Wait::ToEnd && waited >= client::kPatienceWithNoDaemon &&
        !std::exchange(has_looked_for_daemon, true))
      is_away_ = !client::is_daemon_listening(dialled_path_);
    is_away_ = is_away_ || waited >= kPatience;
    const bool gives_up = is_away_ && (wait == Wait::ToEnd || waited >= kPatience);
    pollfd watched{socket_.get(),
                   static_cast<short>(last_sent_ < last_ && is_urgent_ ? POLLIN | POLLOUT : POLLIN), 0};
    const auto sleep = [&] {
      return ::poll(&watched, 1, gives_up ? 0 : static_cast<int>(kWithLock.count()));
    };
    // Without the lock another thread may take the answer, which the next round finds.
    waited < kWithLock || gives_up ? sleep() : lock_.without(sleep);
    if (epoch() == linked && !receive() && gives_up) return MADMUX_E_NO_DAEMON;
  }
  return MADMUX_E_LOST;
}

int DaemonLink::flush() {
  if (!is_urgent_) return 0;
  const int error =
      wait_until(is_away_ ? Wait::ToEnd : Wait::ForResult, [this] { return last_sent_ == last_; });
  if (!socket_) unlink();
  is_urgent_ = last_sent_ < last_;
  if (error == 0 && last_sent_ >= last_read_at_ + kCallsBetweenReads) {
    while (receive()) continue;
  }
  return error;
}

int DaemonLink::await(uint64_t call, Answer& answer, Wait wait) {
  const auto slot = awaited_.emplace(call, std::nullopt).first;
  const int error = wait_until(wait, [&] { return slot->second.has_value(); });
  answer = slot->second.value_or(Answer{error});
  answer.call = call;
  awaited_.erase(slot);
  descriptors_.erase(call);
  return answer.error;
}

// The child must find the Takes of all that this process has read, and may need a door.
void DaemonLink::before_fork() {
  ++forks_;
  if (!socket_) return;
  client::PrivateFd far_end;
  const uint64_t next = last_ + 1;
  if (auto door = std::make_shared<client::PrivateFd>(true); !door_is_own_ && door->open_pair(far_end)) {
    const int on = 1;  // now, since a child may knock before the daemon has the door
    ::setsockopt(far_end.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
    descriptors_[next] = far_end.get();
    post(OpenDoor{});
    door_ = std::move(door);
    door_is_own_ = true;
  }
  hurry();
  flush();
  if (far_end) descriptors_.erase(next);
}

// The socket is closed already, and the parent's other threads, which may have been waiting, do not exist.
void DaemonLink::after_fork_in_child() {
  unlink();
  door_is_own_ = false;
  awaited_.clear();
  descriptors_.clear();
}

}  // namespace madmux::preload
