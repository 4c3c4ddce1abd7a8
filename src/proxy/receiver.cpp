#include "src/proxy/receiver.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "src/base/datagrams.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::proxy {

Receiver::Receiver(ibv_qp& qp, const madmux_socket_info& info)
    : qp_(&qp), buffers_(qp.pd, depth(info), info.message_bytes) {
  for (size_t buffer = 0; buffer < depth(info); ++buffer) post(buffer);
  check_status(error_);
}

void Receiver::collect() {
  for_each_completion(qp_->recv_cq, [this](const ibv_wc& completion) {
    note_error(error_, errno_of(completion.status));
    if (completion.status != IBV_WC_SUCCESS) return;
    Message message{static_cast<size_t>(completion.wr_id), completion.byte_len, {}};
    if (completion.wc_flags & IBV_WC_WITH_IMM) {
      message.details = {MADMUX_IMMEDIATE, ntohl(completion.imm_data), 0, 0};
    } else if (completion.wc_flags & IBV_WC_WITH_INV) {
      message.details = {MADMUX_INVALIDATE, completion.invalidated_rkey, 0, 0};
    }
    if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
      message.details.flags |= MADMUX_WRITTEN;
      message.details.written = std::exchange(message.length, 0);
    }
    arrived_.push_back(message);
    ++received_;
  });
}

bool Receiver::deliver(int socket) {
  const uint64_t posted_before = posted_;
  send_all(socket);
  if (posted_ == posted_before) return false;
  collect();
  if (received_ == posted_before) dry_at_ = received_;
  return true;
}

void Receiver::send_all(int socket) {
  must_retry_ = false;
  while (has_messages()) {
    int sent = arrived_.front().needs_details() ? send_with_details(socket) : send_plain(socket);
    if (sent < 0 && errno != EPIPE && errno != ECONNRESET) {
      must_retry_ = errno != EAGAIN;
      return;
    }
    if (sent < 0) sent = static_cast<int>(arrived_.size());  // nobody will read them
    for (; sent > 0; --sent) {
      post(arrived_.front().buffer);
      arrived_.pop_front();
    }
  }
}

int Receiver::send_plain(int socket) {
  std::array<iovec, kBatch> pieces;
  std::array<mmsghdr, kBatch> headers;
  unsigned count = 0;
  for (; count < kBatch && count < arrived_.size() && !arrived_[count].needs_details(); ++count) {
    pieces[count] = {buffers_[arrived_[count].buffer].data(), arrived_[count].length};
    headers[count] = {{nullptr, 0, &pieces[count], 1, nullptr, 0, 0}, 0};
  }
  return ::sendmmsg(socket, headers.data(), count, MSG_DONTWAIT | MSG_NOSIGNAL);
}

// The details travel in a memfd, which a plain recv() drops. Descriptors in flight count against a limit of
// the whole user, so they may fill only the quarter of the socket in which it is writable.
int Receiver::send_with_details(int socket) {
  pollfd room{socket, POLLOUT, 0};
  if (::poll(&room, 1, 0) == 0) {
    errno = EAGAIN;
    return -1;
  }
  const Message& message = arrived_.front();
  const UniqueFd details(::memfd_create("madmux-message", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!details || ::write(details.get(), &message.details, sizeof message.details) < 0) return -1;
  // A holder that only peeks gets it too, and the message may be read by a later one.
  if (::fcntl(details.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) != 0) return -1;
  return send_datagram(socket, buffers_[message.buffer].first(message.length), details.get()) ? 1 : -1;
}

void Receiver::post(size_t buffer) {
  if (!qp_) return;
  ++posted_;
  ibv_sge segment = segment_of(buffers_[buffer], buffers_.mr());
  ibv_recv_wr request{buffer, nullptr, &segment, 1};
  ibv_recv_wr* refused = nullptr;
  if (::ibv_post_recv(qp_, &request, &refused) != 0) note_error(error_, ECANCELED);
}

}  // namespace madmux::proxy
