// Makes and ends librdmacm connections without queue pairs, and times that.
//
//   lab-storm serve ADDRESS PORT [PAUSE_US]         pauses that long for each request and each disconnect
//   lab-storm connect ADDRESS PORT COUNT AT_ONCE    ends each connection as soon as it is up
//   lab-storm hold ADDRESS PORT COUNT AT_ONCE       ends them together, once all are up
//
// A client prints "SECONDS MEDIAN_MS P99_MS FAILED". The middle two are the life of a connection.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>
#include <string>
#include <system_error>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
constexpr int kResolveTimeoutMs = 60'000;

void require(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class End {
 public:
  End() { require(channel_ != nullptr, "rdma_create_event_channel"); }

  rdma_cm_id* create_id() {
    rdma_cm_id* id = nullptr;
    require(rdma_create_id(channel_, &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
    return id;
  }

  rdma_cm_event next_event() {
    rdma_cm_event* event = nullptr;
    require(rdma_get_cm_event(channel_, &event) == 0, "rdma_get_cm_event");
    const rdma_cm_event copy = *event;
    rdma_ack_cm_event(event);
    return copy;
  }

  // A peer takes a second connection from one QPN for a stale one, so each gets its own.
  rdma_conn_param* next_parameters() {
    parameters_.qp_num = 0x800000U | (++qpn_ & 0x7fffffU);
    return &parameters_;
  }

 private:
  rdma_event_channel* channel_ = rdma_create_event_channel();
  rdma_conn_param parameters_{};
  uint32_t qpn_ = static_cast<uint32_t>(getpid()) << 16;
};

[[noreturn]] void serve(sockaddr* address, unsigned pause_us) {
  End end;
  rdma_cm_id* listener = end.create_id();
  require(rdma_bind_addr(listener, address) == 0 && rdma_listen(listener, 0) == 0, "rdma_listen");
  for (;;) {
    const rdma_cm_event event = end.next_event();
    if (event.event == RDMA_CM_EVENT_ESTABLISHED) continue;
    if (pause_us > 0) usleep(pause_us);
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST && rdma_accept(event.id, end.next_parameters()) == 0)
      continue;
    if (event.event == RDMA_CM_EVENT_DISCONNECTED) rdma_disconnect(event.id);
    rdma_destroy_id(event.id);
  }
}

class Client {
 public:
  void run(sockaddr* address, size_t count, size_t at_once, bool holds) {
    const auto start = Clock::now();
    for (size_t started = 0; lives_.size() < count;) {
      for (; started < count && born_.size() - up_.size() < at_once; ++started) {
        rdma_cm_id* id = end_.create_id();
        born_[id] = Clock::now();
        require(rdma_resolve_addr(id, nullptr, address, kResolveTimeoutMs) == 0, "rdma_resolve_addr");
      }
      handle(end_.next_event());
      if (holds && (started < count || up_.size() < born_.size())) continue;
      for (rdma_cm_id* id : up_) require(rdma_disconnect(id) == 0, "rdma_disconnect");
      up_.clear();
    }
    std::ranges::sort(lives_);
    std::printf("%.2f %.1f %.1f %zu\n", seconds_since(start), 1e3 * lives_[count / 2],
                1e3 * lives_[count * 99 / 100], failed_);
  }

 private:
  void handle(const rdma_cm_event& event) {
    rdma_cm_id* id = event.id;
    if (event.event == RDMA_CM_EVENT_ADDR_RESOLVED) {
      require(rdma_resolve_route(id, kResolveTimeoutMs) == 0, "rdma_resolve_route");
    } else if (event.event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
      require(rdma_connect(id, end_.next_parameters()) == 0, "rdma_connect");
    } else if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
      require(rdma_establish(id) == 0, "rdma_establish");
      up_.push_back(id);
    } else {
      failed_ += event.event != RDMA_CM_EVENT_DISCONNECTED || event.status != 0;
      lives_.push_back(seconds_since(born_.extract(id).mapped()));
      std::erase(up_, id);
      rdma_destroy_id(id);
    }
  }

  End end_;
  std::map<rdma_cm_id*, Clock::time_point> born_;
  std::vector<rdma_cm_id*> up_;
  std::vector<double> lives_;
  size_t failed_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const bool serves = words.at(0) == "serve";
  sockaddr_in address{AF_INET, htons(std::stoi(words.at(2))), {}, {}};
  require(inet_pton(AF_INET, words.at(1).c_str(), &address.sin_addr) == 1, "inet_pton");
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (serves) serve(generic, words.size() > 3 ? std::stoi(words[3]) : 0);
  Client().run(generic, std::max(1, std::stoi(words.at(3))), std::max(1, std::stoi(words.at(4))),
               words[0] == "hold");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "lab-storm: %s\n", error.what());
  return 1;
}
