// Opens or accepts many connections through librdmacm, with no queue pairs, and holds them.
//
//   lab-hold connect|accept ADDRESS PORT COUNT
//
// Prints "listening", "established COUNT" and "closed COUNT" as each comes true. SIGUSR1 disconnects them
// all. Exits 0 once all have closed cleanly, from either end; a refusal or a timeout exits 1.
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <system_error>

namespace {

constexpr int kResolveTimeoutMs = 60'000;
constexpr int kQpnCounterBits = 14;

void require(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

void say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

class Holder {
 public:
  explicit Holder(int count) : count_(count) { require(channel_ != nullptr, "rdma_create_event_channel"); }

  void listen(sockaddr* address) {
    rdma_cm_id* id = create_id();
    require(rdma_bind_addr(id, address) == 0, "rdma_bind_addr");
    require(rdma_listen(id, count_) == 0, "rdma_listen");
    say("listening");
  }

  void resolve(sockaddr* address) {
    for (int i = 0; i < count_; ++i) {
      require(rdma_resolve_addr(create_id(), nullptr, address, kResolveTimeoutMs) == 0, "rdma_resolve_addr");
    }
  }

  void run(int signal_fd) {
    pollfd watched[] = {{channel_->fd, POLLIN, 0}, {signal_fd, POLLIN, 0}};
    while (closed_ < count_) {
      require(poll(watched, 2, -1) > 0, "poll");
      if (watched[0].revents != 0) take_event();
      if (watched[1].revents != 0) {
        watched[1].fd = -1;
        for (rdma_cm_id* id : open_) require(rdma_disconnect(id) == 0, "rdma_disconnect");
        open_.clear();
      }
    }
    say("closed " + std::to_string(closed_));
  }

 private:
  rdma_cm_id* create_id() {
    rdma_cm_id* id = nullptr;
    require(rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
    return id;
  }

  // A peer takes a second connection from one QPN for a stale one, so each gets its own.
  rdma_conn_param next_parameters() {
    rdma_conn_param parameters{};
    parameters.qp_num = 0x800000U | (getpid() % 512) << kQpnCounterBits | qpns_used_++;
    return parameters;
  }

  void take_event() {
    rdma_cm_event* event = nullptr;
    require(rdma_get_cm_event(channel_.get(), &event) == 0, "rdma_get_cm_event");
    const rdma_cm_event copy = *event;
    rdma_ack_cm_event(event);
    if (copy.status != 0) {
      throw std::runtime_error(std::string(rdma_event_str(copy.event)) + ", status " +
                               std::to_string(copy.status));
    }
    handle(copy.event, copy.id);
  }

  void handle(rdma_cm_event_type type, rdma_cm_id* id) {
    switch (type) {
      case RDMA_CM_EVENT_ADDR_RESOLVED:
        require(rdma_resolve_route(id, kResolveTimeoutMs) == 0, "rdma_resolve_route");
        break;
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        // All requests leave together, so that the daemon sees a burst.
        resolved_.insert(id);
        if (std::ssize(resolved_) == count_) connect_all();
        break;
      case RDMA_CM_EVENT_CONNECT_REQUEST: {
        rdma_conn_param parameters = next_parameters();
        require(rdma_accept(id, &parameters) == 0, "rdma_accept");
        break;
      }
      case RDMA_CM_EVENT_CONNECT_RESPONSE:
        require(rdma_establish(id) == 0, "rdma_establish");
        [[fallthrough]];
      case RDMA_CM_EVENT_ESTABLISHED:
        open_.insert(id);
        if (++established_ == count_) say("established " + std::to_string(count_));
        break;
      case RDMA_CM_EVENT_DISCONNECTED:
        // When the peer began it, this sends the DREP.
        if (open_.erase(id) != 0) require(rdma_disconnect(id) == 0, "rdma_disconnect");
        ++closed_;
        break;
      case RDMA_CM_EVENT_TIMEWAIT_EXIT: break;
      default: throw std::runtime_error(rdma_event_str(type));
    }
  }

  void connect_all() {
    for (rdma_cm_id* id : resolved_) {
      rdma_conn_param parameters = next_parameters();
      require(rdma_connect(id, &parameters) == 0, "rdma_connect");
    }
  }

  // Closing the channel frees its IDs in the kernel.
  std::unique_ptr<rdma_event_channel, decltype(&rdma_destroy_event_channel)> channel_{
      rdma_create_event_channel(), rdma_destroy_event_channel};
  std::set<rdma_cm_id*> resolved_;
  std::set<rdma_cm_id*> open_;
  int count_;
  int established_ = 0;
  int closed_ = 0;
  uint32_t qpns_used_ = 0;
};

int watch_disconnect_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  require(sigprocmask(SIG_BLOCK, &signals, nullptr) == 0, "sigprocmask");
  const int fd = signalfd(-1, &signals, SFD_CLOEXEC);
  require(fd >= 0, "signalfd");
  return fd;
}

void hold(const std::string& mode, const char* host, const char* port, int count) {
  if (count < 1 || count > 1 << kQpnCounterBits) throw std::runtime_error("COUNT must be 1 to 16384");
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host, port, &hints, &found))
    throw std::runtime_error(gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> address(found, freeaddrinfo);

  const int signal_fd = watch_disconnect_signal();
  Holder holder(count);
  if (mode == "accept") {
    holder.listen(address->ai_addr);
  } else {
    holder.resolve(address->ai_addr);
  }
  holder.run(signal_fd);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string mode = argc == 5 ? argv[1] : "";
  if (mode != "connect" && mode != "accept") {
    std::fputs("usage: lab-hold connect|accept ADDRESS PORT COUNT\n", stderr);
    return 2;
  }
  try {
    hold(mode, argv[2], argv[3], std::stoi(argv[4]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lab-hold: %s\n", error.what());
    return 1;
  }
}
