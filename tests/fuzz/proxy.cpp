// A holder's datagrams and a peer's messages, into the proxy's data path, on real sockets. The device is a
// stand-in, which checks that it is given only memory that is registered for as long as it uses it.

#include <fcntl.h>
#include <sys/mman.h>

#include <deque>
#include <map>
#include <vector>

#include "src/base/received_datagram.hpp"
#include "src/proxy/owner_socket.hpp"
#include "src/proxy/receiver.hpp"
#include "src/proxy/sender.hpp"
#include "tests/fuzz/input.hpp"

namespace madmux::fuzz {
namespace {

using namespace proxy;

constexpr uint32_t kMessageBytes = 200;
constexpr size_t kBufferBytes = 8192, kRegionBytes = 1 << 20;

struct Posted {
  uint64_t id;
  ibv_sge segment;
};

struct Device {
  void check(const ibv_sge& segment) const {
    if (segment.length == 0) return;
    const auto found = mrs.find(segment.lkey);
    require(found != mrs.end(), "work uses a live MR");
    const auto start = reinterpret_cast<uintptr_t>(found->second.addr);
    require(segment.addr >= start && fits(segment.addr - start, segment.length, found->second.length),
            "work stays within its MR");
  }

  void finish(std::deque<Posted>& queue, ibv_cq& cq, ibv_wc completion) {
    if (queue.empty()) return;
    check(queue.front().segment);
    completion.wr_id = queue.front().id;
    completions[&cq].push_back(completion);
    queue.pop_front();
  }

  std::map<uint32_t, ibv_mr> mrs;
  uint32_t last_key = 0;
  size_t registered_bytes = 0;
  std::deque<Posted> sends, receives;
  std::map<ibv_cq*, std::deque<ibv_wc>> completions;
} device;

int post_send(ibv_qp*, ibv_send_wr* request, ibv_send_wr**) {
  for (; request; request = request->next) {
    device.check(*request->sg_list);
    device.sends.push_back({request->wr_id, *request->sg_list});
  }
  require(device.sends.size() <= kSendQueueDepth, "the send queue does not overflow");
  return 0;
}

int post_recv(ibv_qp*, ibv_recv_wr* request, ibv_recv_wr**) {
  for (const Posted& other : device.receives) require(other.id != request->wr_id, "a buffer is posted once");
  device.receives.push_back({request->wr_id, *request->sg_list});
  return 0;
}

int poll_cq(ibv_cq* cq, int most, ibv_wc* found) {
  int count = 0;
  for (auto& queue = device.completions[cq]; count < most && !queue.empty(); queue.pop_front())
    found[count++] = queue.front();
  return count;
}

struct Holder {
  void send(ByteView datagram, int descriptor) const { send_datagram(socket.get(), datagram, descriptor); }

  void add_region(Input& input) {
    int ends[2];
    require(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "socketpair");
    const UniqueFd theirs(ends[1]), memory(::memfd_create("fuzz", MFD_ALLOW_SEALING));
    regions[input.below(regions.size())].reset(ends[0]);
    Command command{.op = Op::Register, .tag = cookie_of(ends[0]), .length = uint64_t{1} << input.below(22)};
    require(::ftruncate(memory.get(), static_cast<off_t>(command.length)) == 0, "ftruncate");
    if (input.below(8) != 1) ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK);
    if (input.below(8) != 1) send_datagram(ends[0], {}, memory.get());
    input.damage({reinterpret_cast<uint8_t*>(&command), sizeof command});
    send(bytes_of(command), theirs.get());
  }

  void send_command(Input& input) const {
    struct {
      Command command;
      std::array<madmux_buffer, MADMUX_BUFFERS_MAX + 2> buffers;
    } datagram{};
    datagram.command = {static_cast<Op>(input.below(12)),
                        kVersion,
                        input.byte(),
                        input.byte(),
                        0,
                        input.byte(),
                        input.byte()};
    datagram.buffers.fill({0, 0, input.byte()});
    const size_t length = sizeof(Command) + input.below(datagram.buffers.size() + 1) * sizeof(madmux_buffer);
    const std::span bytes(reinterpret_cast<uint8_t*>(&datagram), length - (input.below(16) == 1 ? 1 : 0));
    input.damage(bytes);
    const unsigned choice = input.below(regions.size() + 1);
    for (unsigned repeats = 1 + input.below(8); repeats > 0; --repeats)
      send(bytes, choice < regions.size() ? regions[choice].get() : socket.get());
  }

  UniqueFd socket;
  std::array<UniqueFd, 3> regions{};
};

// The peer numbers its messages in their first byte.
struct Peer {
  void send(Input& input, ibv_cq& cq) {
    if (device.receives.empty()) return;
    ibv_wc completion{};
    completion.opcode = IBV_WC_RECV;
    completion.byte_len = 1 + input.below(kMessageBytes);
    completion.wc_flags = input.byte() & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV);
    *reinterpret_cast<uint8_t*>(device.receives.front().segment.addr) = sent++;
    device.finish(device.receives, cq, completion);
  }

  void check_arrival(int socket) {
    if (uint8_t number = 0; receive_datagram(socket, &number, 1, MSG_DONTWAIT).length > 0)
      require(number == read++, "messages reach the owner once, and in order");
  }

  uint8_t sent = 0, read = 0;
};

void run_connection(Input& input) {
  ibv_context context{};
  context.ops.post_send = post_send;
  context.ops.post_recv = post_recv;
  context.ops.poll_cq = poll_cq;
  ibv_cq send_cq{}, receive_cq{};
  ibv_qp qp{};
  qp.context = send_cq.context = receive_cq.context = &context;
  qp.send_cq = &send_cq;
  qp.recv_cq = &receive_cq;
  const madmux_socket_info info{
      {}, {}, kMessageBytes, 4, kRegionBytes >> 20, 1, 1, uint8_t(input.below(2)), 0, 0, {}};

  OwnerSocket owner(info);
  Holder holder{owner.take_owners_end()};
  Peer peer;
  Regions regions(nullptr, info);
  Receiver receiver(qp, info);
  Sender sender(qp, info, regions);
  while (input.has_more() && sender.error() == 0) {
    ibv_wc completion{};
    switch (input.below(10)) {
      case 0: holder.send(input.take(input.byte()), -1); break;
      case 1: holder.add_region(input); break;
      case 2: holder.send_command(input); break;
      case 3: holder.regions[input.below(holder.regions.size())].reset(); break;
      case 4: completion.status = static_cast<ibv_wc_status>(input.below(16)); [[fallthrough]];
      case 5: device.finish(device.sends, send_cq, completion); break;
      case 6: peer.send(input, receive_cq); break;
      case 7: peer.check_arrival(holder.socket.get()); break;
      case 8: error_of([&] { receive_call(owner.fd()); }); break;  // as before accept
      default: {
        std::vector<pollfd> watched;
        regions.watch(watched);
        if (wait_for(watched, Clock::now())) regions.handle(watched);
        receiver.collect();
        receiver.deliver(owner.fd());
        sender.collect();
        sender.take_held();
        if (sender.can_read()) sender.read(owner.fd(), kBatch);
        sender.post();
      }
    }
    require(device.registered_bytes <= kBufferBytes + kRegionBytes, "memory stays within its limit");
  }
  owner.end(sender.input_error());
}

size_t count_descriptors() {
  size_t count = 0;
  for (int fd = 0; fd < 64; ++fd) count += ::fcntl(fd, F_GETFD) >= 0;
  return count;
}

}  // namespace
}  // namespace madmux::fuzz

using madmux::fuzz::device;

extern "C" ibv_mr* ibv_reg_mr_iova2(ibv_pd*, void* addr, size_t length, uint64_t, unsigned) {
  const uint32_t key = ++device.last_key;
  device.registered_bytes += length;
  return &(device.mrs[key] = {nullptr, nullptr, addr, length, 0, key, key});
}

extern "C" int ibv_dereg_mr(ibv_mr* mr) {
  device.registered_bytes -= mr->length;
  device.mrs.erase(uint32_t{mr->lkey});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace madmux::fuzz;
  const size_t descriptors = count_descriptors();
  Input input(data, size);
  device = {};
  run_connection(input);
  require(device.mrs.empty() && count_descriptors() == descriptors, "a connection leaves nothing behind");
  return 0;
}
