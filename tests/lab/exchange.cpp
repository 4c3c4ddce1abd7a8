// Sends messages both ways over one librdmacm connection, and checks every byte.
//
//   lab-exchange connect|accept ADDRESS PORT
//
// It polls for completions. rdma_client and rdma_server sleep for them, and pvrdma may never wake them.
#include <rdma/rdma_verbs.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>

namespace {

constexpr int kRounds = 8;
constexpr size_t kPageSize = 4096;  // four packets at pvrdma's MTU
constexpr auto kPollInterval = std::chrono::milliseconds(100);

using Message = std::array<uint8_t, kPageSize>;
using Endpoint = std::unique_ptr<rdma_cm_id, decltype(&rdma_destroy_ep)>;

void require(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

Message numbered_message(int number) {
  Message message;
  for (size_t i = 0; i < message.size(); ++i) message[i] = (i + number) % 251;
  return message;
}

Endpoint create_endpoint(const char* host, const char* port, bool passive) {
  rdma_addrinfo hints{};
  hints.ai_flags = RAI_NUMERICHOST | (passive ? RAI_PASSIVE : 0);
  hints.ai_port_space = RDMA_PS_TCP;
  rdma_addrinfo* found = nullptr;
  require(rdma_getaddrinfo(host, port, &hints, &found) == 0, "rdma_getaddrinfo");
  const std::unique_ptr<rdma_addrinfo, decltype(&rdma_freeaddrinfo)> address(found, rdma_freeaddrinfo);
  ibv_qp_init_attr attributes{};
  attributes.cap = {1, 1, 1, 1, 0};
  attributes.sq_sig_all = 1;
  rdma_cm_id* id = nullptr;
  require(rdma_create_ep(&id, address.get(), nullptr, &attributes) == 0, "rdma_create_ep");
  return {id, rdma_destroy_ep};
}

ibv_wc next_completion(ibv_cq* queue) {
  ibv_wc completion{};
  int count = 0;
  while ((count = ibv_poll_cq(queue, 1, &completion)) == 0) std::this_thread::sleep_for(kPollInterval);
  require(count == 1, "ibv_poll_cq");
  if (completion.status != IBV_WC_SUCCESS) throw std::runtime_error(ibv_wc_status_str(completion.status));
  return completion;
}

class Link {
 public:
  explicit Link(rdma_cm_id* id) : id_(id) {
    require(region_ != nullptr, "rdma_reg_msgs");
    post_receive();
  }

  void send(int number) {
    buffers_->out = numbered_message(number);
    require(rdma_post_send(id_, nullptr, buffers_->out.data(), kPageSize, region_.get(), 0) == 0,
            "rdma_post_send");
    next_completion(id_->send_cq);
  }

  void expect(int number) {
    if (next_completion(id_->recv_cq).byte_len != kPageSize || buffers_->in != numbered_message(number))
      throw std::runtime_error("message " + std::to_string(number) + " is not what was sent");
    post_receive();
  }

 private:
  // pvrdma cannot register memory that touches more pages than its length needs.
  struct alignas(kPageSize) Buffers {
    Message in, out;
  };

  void post_receive() {
    require(rdma_post_recv(id_, nullptr, buffers_->in.data(), kPageSize, region_.get()) == 0,
            "rdma_post_recv");
  }

  rdma_cm_id* id_;
  std::unique_ptr<Buffers> buffers_ = std::make_unique<Buffers>();
  std::unique_ptr<ibv_mr, decltype(&ibv_dereg_mr)> region_{
      rdma_reg_msgs(id_, buffers_.get(), sizeof(Buffers)), ibv_dereg_mr};
};

rdma_conn_param retrying_parameters() {
  rdma_conn_param parameters{};
  parameters.retry_count = 7;
  parameters.rnr_retry_count = 7;
  return parameters;
}

void run_client(const char* host, const char* port) {
  const Endpoint id = create_endpoint(host, port, false);
  Link link(id.get());
  rdma_conn_param parameters = retrying_parameters();
  require(rdma_connect(id.get(), &parameters) == 0, "rdma_connect");
  for (int round = 0; round < kRounds; ++round) {
    link.send(2 * round);
    link.expect(2 * round + 1);
  }
  require(rdma_disconnect(id.get()) == 0, "rdma_disconnect");
}

void run_server(const char* host, const char* port) {
  const Endpoint listener = create_endpoint(host, port, true);
  require(rdma_listen(listener.get(), 1) == 0, "rdma_listen");
  rdma_cm_id* requested = nullptr;
  require(rdma_get_request(listener.get(), &requested) == 0, "rdma_get_request");
  const Endpoint id(requested, rdma_destroy_ep);
  Link link(id.get());
  rdma_conn_param parameters = retrying_parameters();
  require(rdma_accept(id.get(), &parameters) == 0, "rdma_accept");
  for (int round = 0; round < kRounds; ++round) {
    link.expect(2 * round);
    link.send(2 * round + 1);
  }
  require(rdma_disconnect(id.get()) == 0, "rdma_disconnect");
}

}  // namespace

int main(int argc, char** argv) {
  const std::string mode = argc == 4 ? argv[1] : "";
  if (mode != "connect" && mode != "accept") {
    std::fputs("usage: lab-exchange connect|accept ADDRESS PORT\n", stderr);
    return 2;
  }
  try {
    (mode == "accept" ? run_server : run_client)(argv[2], argv[3]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lab-exchange: %s\n", error.what());
    return 1;
  }
}
