#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <vector>

#include "tests/lab/sockets/common.hpp"

namespace madmux::lab {

struct DestroyPlain {
  void operator()(rdma_cm_id* id) const { ::rdma_destroy_ep(id); }
  void operator()(ibv_mr* mr) const { ::ibv_dereg_mr(mr); }
};
using PlainId = std::unique_ptr<rdma_cm_id, DestroyPlain>;

// One end of a connection on librdmacm and libibverbs alone, which sleeps for its completions. It is the
// tests' peer, and the benchmark's rival.
class Plain {
 public:
  static constexpr size_t kDepth = 64, kMessageBytes = 2048;

  static PlainId listen(madmux_socket_address address);
  static std::unique_ptr<Plain> accept(const PlainId& listener, size_t memory_bytes = 4096);
  explicit Plain(madmux_socket_address destination, size_t memory_bytes = 4096);
  Plain(PlainId id, size_t memory_bytes);
  ~Plain() { ::rdma_destroy_qp(id_.get()); }

  bool connect(std::string_view data = {});  // false if it is rejected
  std::string private_data() const;          // of the request, or of the answer to connect()
  void disconnect();                         // after what it has sent
  void await_disconnect();
  rdma_cm_id* id() const { return id_.get(); }

  void send(ByteView message, ibv_wr_opcode opcode = IBV_WR_SEND, uint32_t value = 0);
  void send(std::string_view text) { send(view_of(text)); }
  ByteView receive(ibv_wc* completion = nullptr);  // valid until the next
  void transfer(ibv_wr_opcode opcode, size_t offset, madmux_buffer remote, uint32_t immediate = 0);
  // Waits until at most that many work requests are under way, and gives the first failure so far.
  ibv_wc_status settle(size_t under_way = 0);
  bool can_send();  // without waiting

  std::span<uint8_t> memory() { return std::span(bytes_).subspan(2 * kDepth * kMessageBytes); }
  madmux_buffer offer(size_t offset, uint32_t length);

 private:
  std::span<uint8_t> slot(size_t index) {
    return std::span(bytes_).subspan(index * kMessageBytes, kMessageBytes);
  }
  void post_receive(size_t index);
  void post(ibv_send_wr request, ByteView local);

  PlainId id_;
  std::vector<uint8_t> bytes_;  // the receives, the sends, and then memory()
  std::unique_ptr<ibv_mr, DestroyPlain> mr_;
  size_t received_ = 0, posted_ = 0, completed_ = 0;
  ibv_wc_status status_ = IBV_WC_SUCCESS;
};

}  // namespace madmux::lab
