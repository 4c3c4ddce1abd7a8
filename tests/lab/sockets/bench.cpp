// Times one server on RDMA sockets and on plain verbs, in turns, from one client on plain verbs.
//   lab-socket-bench plain|relay|socket ADDRESS PORT
//   lab-socket-bench client ADDRESS PORT ROUNDS    with plain, relay, socket and socket from PORT up

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <functional>

#include "tests/lab/sockets/plain.hpp"

namespace madmux::lab {
namespace {

constexpr uint32_t kMib = 1 << 20, kWindow = 32, kIdleConnections = 1000;
constexpr uint32_t kRoundTrips = 50, kStreamed = 512, kTransfers = 3, kTransfersAtOnce = 2;
constexpr std::array<uint8_t, 1024> kStreamMessage{};

// After Echo a server on verbs sleeps until its answer has completed. After HastyEcho it does not.
enum class Job : uint32_t { Echo, HastyEcho, TakeStream, SendStream, Read, Write };

struct Order {
  Job job;
  madmux_buffer buffer{};
  uint8_t padding[232]{};
};
static_assert(sizeof(Order) == 256);

// The calls of Plain, on a socket.
class OverSocket {
 public:
  explicit OverSocket(Socket socket) : socket_(std::move(socket)), region_(socket_.get(), kMib) {}

  void send(ByteView message) {
    require(::send(socket_.get(), message.data(), message.size(), 0) >= 0, "send");
  }
  ByteView receive() {
    const ssize_t length = ::recv(socket_.get(), buffer_.data(), buffer_.size(), 0);
    require(length >= 0, "recv");
    if (length == 0) ::_exit(0);  // The client has finished.
    return ByteView(buffer_).first(length);
  }
  void transfer(ibv_wr_opcode opcode, size_t offset, madmux_buffer remote) {
    const madmux_transfer transfer{0, offset, &remote, 1, 0, 0, 0};
    opcode == IBV_WR_RDMA_READ ? socket_.read(region_, transfer) : socket_.write(region_, transfer);
    ++under_way_;
  }
  void settle(size_t under_way) {
    for (; under_way_ > under_way; --under_way_) region_.wait();
  }

 private:
  Socket socket_;
  Region region_;
  std::array<uint8_t, Plain::kMessageBytes> buffer_{};
  size_t under_way_ = 0;
};

// The receiver grants half a window at a time, and its last grant says that all has come.
void send_stream(auto& link) {
  for (uint32_t sent = 0, granted = 0; granted < kStreamed; granted += kWindow / 2) {
    for (; sent < std::min(granted + kWindow, kStreamed); ++sent) link.send(kStreamMessage);
    link.receive();
  }
}

void take_stream(auto& link) {
  for (uint32_t taken = 1; taken <= kStreamed; ++taken) {
    require(link.receive().size() == kStreamMessage.size(), "a message of the stream");
    if (taken % (kWindow / 2) == 0) link.send(bytes_of(taken));
  }
}

[[noreturn]] void serve(auto& link) {
  for (;;) {
    const auto order = value_of<Order>(link.receive());
    if (order.job == Job::TakeStream) take_stream(link);
    if (order.job == Job::SendStream) send_stream(link);
    if (order.job == Job::Read || order.job == Job::Write) {
      for (uint32_t i = 0; i < kTransfers; ++i) {
        link.settle(kTransfersAtOnce - 1);
        link.transfer(order.job == Job::Read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 0, order.buffer);
      }
      link.settle(0);
    }
    link.send(bytes_of(order));
    if (order.job != Job::HastyEcho) link.settle(0);
  }
}

// The least that a second process can cost: it has one connection, no poll(), and one message at a time.
[[noreturn]] void serve_through_relay(const madmux_socket_address& address) {
  LocalPair pipe;
  std::array<uint8_t, sizeof(Order)> message;
  if (::fork() == 0) {
    pipe.near.reset();
    while (::recv(pipe.far.get(), message.data(), message.size(), 0) > 0)
      ::send(pipe.far.get(), message.data(), message.size(), 0);
    ::_exit(0);
  }
  for (const auto link = Plain::accept(Plain::listen(address));; link->send(message)) {
    ::send(pipe.near.get(), link->receive().data(), message.size(), 0);
    ::recv(pipe.near.get(), message.data(), message.size(), 0);
  }
}

// Small connections come first, and stay idle in the same proxy.
[[noreturn]] void serve_on_socket(const madmux_socket_address& address) {
  const Socket listener = Socket::listen(address.any, {1024, Plain::kDepth, 0, 0, {}});
  std::puts("listening");
  std::fflush(stdout);
  for (std::vector<Socket> idle;;) {
    madmux_private_data data{};
    Socket request = listener.next(&data);
    request.accept();
    if (text_of({data.bytes, data.length}).starts_with("idle")) {
      idle.push_back(std::move(request));
      continue;
    }
    OverSocket link(std::move(request));
    serve(link);
  }
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// In seconds; of an echo, the median round trip.
double time_job(Plain& link, Job job) {
  std::vector<double> times(job <= Job::HastyEcho ? kRoundTrips : 1);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    link.send(bytes_of(Order{job, link.offer(0, kMib)}));
    if (job == Job::TakeStream) send_stream(link);
    if (job == Job::SendStream) take_stream(link);
    require(value_of<Order>(link.receive()).job == job, "the order's echo");
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  return median(times);
}

// `amount` a second is the figure, or if that is 0, microseconds. Which goes first changes with each round.
void compare(const char* name, Job job, double amount, Plain& base, Plain& other, int rounds) {
  std::vector<double> figures[2], ratios;
  for (int round = 0; round < rounds; ++round) {
    for (const int side : {round % 2, 1 - round % 2}) {
      const double seconds = time_job(side == 0 ? base : other, job);
      figures[side].push_back(amount > 0 ? amount / seconds : seconds * 1e6);
    }
    ratios.push_back(figures[1].back() / figures[0].back());
  }
  std::ranges::sort(ratios);
  std::printf("%s %.3f (quartiles %.2f to %.2f): %.1f against %.1f\n", name, median(ratios),
              ratios[rounds / 4], ratios[rounds * 3 / 4], median(figures[1]), median(figures[0]));
  std::fflush(stdout);
}

void measure(const std::string& host, int port, int rounds) {
  Plain plain(address_of(host, port), kMib), relay(address_of(host, port + 1));
  Plain socket(address_of(host, port + 2), kMib);
  require(plain.connect() && relay.connect() && socket.connect(), "rdma_connect");
  compare("round-trip", Job::Echo, 0, plain, socket, 3 * rounds);
  compare("hasty-round-trip", Job::HastyEcho, 0, plain, socket, 3 * rounds);
  compare("over-relay", Job::Echo, 0, relay, socket, 3 * rounds);
  compare("stream-in", Job::TakeStream, kStreamed, plain, socket, rounds);
  compare("stream-out", Job::SendStream, kStreamed, plain, socket, rounds);
  compare("read", Job::Read, kTransfers, plain, socket, rounds);
  compare("write", Job::Write, kTransfers, plain, socket, rounds);

  const madmux_socket_address crowded_address = address_of(host, port + 3);
  const Socket proxy = Socket::proxy();
  std::vector<Socket> idle(kIdleConnections);
  for (Socket& one : idle) one = Socket::connect(crowded_address.any, {64, 1, 0, 0, {}}, proxy.get(), "idle");
  Plain crowded(crowded_address, kMib);
  require(crowded.connect(), "rdma_connect");
  compare("beside-idle", Job::Echo, 0, socket, crowded, 3 * rounds);
}

}  // namespace
}  // namespace madmux::lab

int main(int argc, char** argv) {
  using namespace madmux::lab;
  if (argc < 4) return 2;
  const std::string mode = argv[1];
  const int port = std::stoi(argv[3]);
  if (mode == "socket") serve_on_socket(address_of(argv[2], port));
  if (mode == "relay") serve_through_relay(address_of(argv[2], port));
  if (mode == "plain") serve(*Plain::accept(Plain::listen(address_of(argv[2], port)), kMib));
  if (mode != "client" || argc != 5) return 2;
  measure(argv[2], port, std::stoi(argv[4]));
}
