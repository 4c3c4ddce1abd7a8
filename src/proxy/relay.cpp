#include "src/proxy/relay.hpp"

namespace madmux::proxy {
namespace {

using namespace std::chrono_literals;

// After the last close, how long a peer may take nothing before the rest is dropped.
constexpr auto kLinger = 30s;
// On iWARP a disconnect flushes the QP before its event comes. A flush with no event is a failure.
constexpr auto kWaitForDisconnect = 5s;
constexpr auto kRetryPause = 20ms;

enum Watched { kSocket, kCompletions, kCmEvents, kFirstRegion };

Deadline earlier(Deadline one, Deadline other) { return !one || (other && *other < *one) ? other : one; }

Deadline retry_time(const Receiver& receiver) {
  return receiver.must_retry() ? Deadline(Clock::now() + kRetryPause) : Deadline();
}

bool has_passed(Deadline deadline) { return deadline && Clock::now() >= *deadline; }

}  // namespace

Relay::Relay(CmId& id, const madmux_socket_info& info)
    : id_(id),
      info_(info),
      qp_(id.get(), Receiver::depth(info)),
      regions_(qp_.get().pd, info),
      receiver_(qp_.get(), info),
      sender_(qp_.get(), info_, regions_) {}

void Relay::establish(const madmux_socket_info& agreed) {
  info_ = agreed;
  is_established_ = true;
}

bool Relay::run(OwnerSocket& owner) {
  owner.name_this_thread(qp_.get().qp_num);
  if (!info_.iwarp) qp_.shorten_rnr_wait();
  const int error = error_of([&] {
    for (turn(owner.fd()); !is_over(); turn(owner.fd())) {
      if (!qp_.arm(sender_.awaits_completion())) wait(owner.fd());
    }
  });
  note_error(error_, error);
  // A disconnect is named only after the last message, or the proxy's death before that would look like one.
  const int reason = stop();
  reason != 0 ? owner.end(reason) : owner.stop_input();
  drain(owner);
  return is_established_ && !is_disconnected_ && error_ != ENODEV;
}

void Relay::turn(int socket) {
  receiver_.collect();
  const bool has_delivered = receiver_.deliver(socket);
  // Data has overtaken the RTU, which may be lost.
  if (!is_established_ && !info_.iwarp && receiver_.has_heard_peer() && !std::exchange(has_notified_, true))
    ::rdma_notify(id_.get(), IBV_EVENT_COMM_EST);

  const uint64_t completed = sender_.completed();
  sender_.collect();
  sender_.take_held();
  if (linger_until_ && sender_.completed() != completed) linger_until_ = Clock::now() + kLinger;
  // An owner on the same processor has often answered by now, and that need not wait for another poll().
  if (sender_.can_read() && (is_readable_ || has_delivered)) sender_.read(socket, is_readable_ ? kBatch : 1);
  is_readable_ = false;
  if (is_established_) sender_.post();

  for (const int error : {receiver_.error(), sender_.error()}) note_error(error_, error);
  if (has_passed(linger_until_)) note_error(error_, ETIMEDOUT);
  if (error_ == ECANCELED && !verdict_by_) verdict_by_ = Clock::now() + kWaitForDisconnect;
}

void Relay::wait(int socket) {
  const bool waits_for_room = receiver_.has_messages() && !receiver_.must_retry();
  const auto events = static_cast<short>((sender_.can_read() ? POLLIN : 0) | (waits_for_room ? POLLOUT : 0));
  // A hang-up cannot be masked, so once it has been seen the socket is left out unless there is a use for it.
  watched_ = {
      {linger_until_ && events == 0 ? -1 : socket, events, 0}, {qp_.fd(), POLLIN, 0}, {id_.fd(), POLLIN, 0}};
  regions_.watch(watched_);
  wait_for(watched_, earlier(retry_time(receiver_), earlier(linger_until_, verdict_by_)));

  is_readable_ = (watched_[kSocket].revents & POLLIN) != 0;
  if ((watched_[kSocket].revents & POLLHUP) && !linger_until_) linger_until_ = Clock::now() + kLinger;
  if (watched_[kCompletions].revents) qp_.note_event();
  if (watched_[kCmEvents].revents) {
    if (const auto event = id_.next_event()) handle(*event);
  }
  regions_.handle(std::span(watched_).subspan(kFirstRegion));
}

void Relay::handle(const CmEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ESTABLISHED: is_established_ = true; break;
    case RDMA_CM_EVENT_DISCONNECTED:
      is_disconnected_ = true;
      if (event.status < 0) note_error(error_, -event.status);
      break;
    case RDMA_CM_EVENT_REJECTED: note_error(error_, ECONNRESET); break;
    case RDMA_CM_EVENT_DEVICE_REMOVAL: note_error(error_, ENODEV); break;
    // Linux also reports a change of the peer's MAC address so, and an established connection outlives that.
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
      if (!is_established_) note_error(error_, event.error());
      break;
    default: break;
  }
}

bool Relay::is_over() const {
  if (is_disconnected_ || (error_ != 0 && error_ != ECANCELED)) return true;
  // A peer that sees a disconnect in the place of its handshake's end would take it for a refusal.
  return (is_established_ && sender_.has_finished()) || has_passed(verdict_by_);
}

// Gives the reason for the end.
int Relay::stop() {
  const bool has_failed =
      qp_.has_failed() || (error_ == ECANCELED && !is_disconnected_ && !sender_.has_finished());
  ::rdma_disconnect(id_.get());
  error_of([this] {
    receiver_.collect();
    sender_.collect();
  });
  receiver_.stop();
  sender_.stop();
  qp_.destroy();
  if (sender_.input_error() != 0) return sender_.input_error();
  if (error_ != 0 && error_ != ECANCELED) return error_;
  // Soft-iWARP reports most faults as a disconnect, so there the signs of one have to do.
  if (has_failed || (info_.iwarp && receiver_.has_run_dry())) return EIO;
  return info_.iwarp && sender_.has_transfers() ? ECONNRESET : 0;
}

void Relay::drain(OwnerSocket& owner) {
  const int socket = owner.fd();
  for (;;) {
    receiver_.deliver(socket);
    // The end of file need not wait for completions, which may be an earlier owner's.
    if (!receiver_.has_messages()) {
      owner.end(0);
      ::shutdown(socket, SHUT_WR);
    }
    if (regions_.close_finished() && !receiver_.has_messages()) return;
    watched_ = {{receiver_.has_messages() && !receiver_.must_retry() ? socket : -1, POLLOUT, 0}};
    regions_.watch(watched_);
    wait_for(watched_, retry_time(receiver_));
    regions_.handle(std::span(watched_).subspan(1));
  }
}

}  // namespace madmux::proxy
