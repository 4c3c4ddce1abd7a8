#include "src/proxy/sender.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "src/base/received_datagram.hpp"
#include "src/proxy/owner_socket.hpp"

namespace madmux::proxy {
namespace {

constexpr size_t kQueuedWorkMax = 1024;  // beyond it, commands wait in the socket

size_t send_buffer_count(const madmux_socket_info& info) { return std::min<size_t>(info.receives, kBatch); }

size_t send_buffer_bytes(const madmux_socket_info& info) {
  return sizeof(Command) + std::max<size_t>(info.message_bytes, MADMUX_BUFFERS_MAX * sizeof(madmux_buffer));
}

// What recvmmsg() needs for one datagram, besides its buffer.
struct Slot {
  size_t buffer;
  iovec piece;
  sa_family_t sender;  // The owner's end has a name, and the end of the socket has none.
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof(int))];
};

}  // namespace

Sender::Sender(ibv_qp& qp, const madmux_socket_info& info, Regions& regions)
    : qp_(qp),
      info_(info),
      regions_(regions),
      buffers_(qp.pd, send_buffer_count(info), send_buffer_bytes(info)),
      free_buffers_(send_buffer_count(info)) {
  std::iota(free_buffers_.begin(), free_buffers_.end(), 0);
}

bool Sender::can_read() const {
  return !input_ended_ && error_ == 0 && held_.empty() && !free_buffers_.empty() &&
         queue_.size() < kQueuedWorkMax;
}

bool Sender::awaits_completion() const {
  return posted_ > 0 && (transfers_ > 0 || posted_ < queue_.size() || !can_read());
}

void Sender::read(int socket, size_t most) {
  std::array<Slot, kBatch> slots;
  std::array<mmsghdr, kBatch> headers;
  const size_t room = std::min(most, free_buffers_.size());
  for (size_t i = 0; i < room; ++i) {
    Slot& slot = slots[i];
    slot.buffer = free_buffers_[free_buffers_.size() - 1 - i];
    slot.piece = {buffers_[slot.buffer].data(), buffers_[slot.buffer].size()};
    headers[i] = {{&slot.sender, sizeof slot.sender, &slot.piece, 1, slot.control, sizeof slot.control, 0},
                  0};
  }
  const int count = ::recvmmsg(socket, headers.data(), room, MSG_DONTWAIT | MSG_CMSG_CLOEXEC, nullptr);
  // ECONNRESET says that the owner has left messages unread. What it has sent still follows.
  if (count < 0) check_errno(errno == EAGAIN || errno == ECONNRESET);

  for (int i = 0; i < count; ++i) {
    msghdr& header = headers[i].msg_hdr;
    held_.push_back({slots[i].buffer, headers[i].msg_len, header.msg_flags, header.msg_namelen == 0,
                     first_descriptor(header)});
  }
  take_held();
}

void Sender::take_held() {
  for (; !held_.empty() && !must_wait(held_.front()); held_.pop_front()) {
    Datagram& next = held_.front();
    // Linux looks at the queue and then for a shutdown, so a last message can follow the first end of file.
    if (next.is_end && std::exchange(has_seen_end_, true)) input_ended_ = true;
    if (next.is_end || input_ended_) continue;
    input_error_ = error_of([&] {
      if (next.flags & MSG_CTRUNC) raise_error(next.descriptor ? EPROTO : EMFILE);
      if (next.flags & MSG_TRUNC) raise_error(EMSGSIZE);
      take(next.buffer, buffers_[next.buffer].first(next.length), std::move(next.descriptor));
    });
    input_ended_ = input_error_ != 0;
  }
}

// Transfers keep their memory pinned after its owner has gone, and that must not refuse a successor's.
bool Sender::must_wait(const Datagram& datagram) {
  if (transfers_ == 0 || !datagram.descriptor || datagram.length < sizeof(Command)) return false;
  const auto command = value_of<Command>(buffers_[datagram.buffer].first(sizeof(Command)));
  return (command.op == Op::Register || command.op == Op::Offer) && !regions_.has_room_for(command);
}

void Sender::take(size_t buffer, ByteView datagram, UniqueFd descriptor) {
  if (!descriptor) return add_send(buffer, datagram, {});
  const Command command = take_command(datagram);
  if (regions_.is_overrun()) raise_error(ENOBUFS);
  switch (command.op) {
    case Op::Send: return add_send(buffer, datagram, command);
    case Op::Register: return regions_.add(command, std::move(descriptor));
    case Op::Read:
    case Op::Write: return add_transfer(cookie_of(descriptor.get()), command, datagram);
    case Op::Offer: return regions_.offer(cookie_of(descriptor.get()), command);
    case Op::Withdraw: return regions_.withdraw(cookie_of(descriptor.get()), command);
    case Op::Accept:
    case Op::Reject: send_reply(descriptor.get(), EISCONN); return;
    default: raise_error(EPROTO);
  }
}

void Sender::add_send(size_t buffer, ByteView message, const Command& command) {
  check_status(check_send(info_, message.size(), command.flags));
  const ibv_wr_opcode opcode = command.flags == MADMUX_IMMEDIATE    ? IBV_WR_SEND_WITH_IMM
                               : command.flags == MADMUX_INVALIDATE ? IBV_WR_SEND_WITH_INV
                                                                    : IBV_WR_SEND;
  queue_.push_back({.opcode = opcode,
                    .local = segment_of(message, buffers_.mr()),
                    .value = command.value,
                    .buffer = buffer});
  std::erase(free_buffers_, buffer);
}

void Sender::add_transfer(uint64_t cookie, const Command& command, ByteView body) {
  std::array<madmux_buffer, MADMUX_BUFFERS_MAX> list;
  if (body.size() > sizeof list || body.size() % sizeof list[0] != 0) raise_error(EPROTO);
  std::ranges::copy(body, reinterpret_cast<uint8_t*>(list.data()));
  const auto remotes = std::span(list).first(body.size() / sizeof list[0]);
  const auto memory = regions_.memory(cookie);
  check_status(check_transfer(info_, command, remotes, memory->mapping.bytes().size()));

  ByteView rest = memory->mapping.bytes().subspan(command.offset);
  for (const madmux_buffer& remote : remotes) {
    queue_.push_back({.opcode = command.op == Op::Read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                      .local = segment_of(rest.first(remote.length), *memory->mr),
                      .value = command.value,
                      .remote = remote,
                      .memory = memory,
                      .cookie = cookie,
                      .tag = command.tag});
    rest = rest.subspan(remote.length);
  }
  if (command.flags == MADMUX_IMMEDIATE) queue_.back().opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  queue_.back().ends_transfer = true;
  ++transfers_;
}

ibv_send_wr Sender::request_for(Work& work, uint64_t id) {
  ibv_send_wr request{};
  request.wr_id = id;
  request.sg_list = &work.local;
  request.num_sge = work.local.length > 0 ? 1 : 0;
  request.opcode = work.opcode;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.rdma = {work.remote.address, work.remote.key};
  if (work.opcode == IBV_WR_SEND_WITH_INV) {
    request.invalidate_rkey = request.wr.rdma.rkey = work.value;  // Soft-iWARP looks at the second
  } else {
    request.imm_data = htonl(work.value);
  }
  // Without a fence, a message could tell the peer that its buffer is free while a READ is still reading it.
  if (work.opcode == IBV_WR_RDMA_READ) {
    ++posted_reads_;
  } else if (posted_reads_ > 0) {
    request.send_flags |= IBV_SEND_FENCE;
  }
  return request;
}

void Sender::post() {
  const size_t count = std::min(queue_.size(), kSendQueueDepth) - posted_;
  if (count == 0 || error_ != 0) return;
  std::array<ibv_send_wr, kSendQueueDepth> requests;
  for (size_t i = 0; i < count; ++i, ++posted_) {
    requests[i] = request_for(queue_[posted_], first_id_ + posted_);
    if (i > 0) requests[i - 1].next = &requests[i];
  }
  ibv_send_wr* refused = nullptr;
  if (::ibv_post_send(&qp_, requests.data(), &refused) != 0) note_error(error_, ECANCELED);
}

void Sender::collect() {
  for_each_completion(qp_.send_cq, [this](const ibv_wc& completion) {
    if (completion.wr_id - first_id_ >= posted_) raise_error(EIO);
    Work& work = queue_[completion.wr_id - first_id_];
    const int error = errno_of(completion.status);
    work.is_done = error == 0;
    for (; !queue_.empty() && queue_.front().is_done; queue_.pop_front()) retire(queue_.front());
    // Only the work that failed gets a completion for it. The rest ends with its region's socket.
    if (error != 0 && error != ECANCELED && error_ == 0 && work.memory)
      regions_.complete(work.cookie, {work.tag, error, 0, {}});
    note_error(error_, error);
  });
}

void Sender::retire(const Work& work) {
  --posted_;
  ++first_id_;
  if (work.buffer) free_buffers_.push_back(*work.buffer);
  if (work.opcode == IBV_WR_RDMA_READ) --posted_reads_;
  if (!work.ends_transfer) return;
  --transfers_;
  regions_.complete(work.cookie, {work.tag, 0, 0, {}});
}

}  // namespace madmux::proxy
