// How the event channel's descriptor behaves.

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <thread>

#include "transcript.hpp"

namespace differential {
namespace {

rdma_cm_id* cause_event(EventChannel& channel) {
  rdma_cm_id* id = channel.create();
  if (rdma_resolve_addr(id, nullptr, Address(hosts.peer, 1).get(), kTimeoutMs) != 0) report("resolve", -1);
  return id;
}

int take_event(rdma_event_channel* channel) {
  rdma_cm_event* event = nullptr;
  return rdma_get_cm_event(channel, &event) == 0 ? rdma_ack_cm_event(event) : -1;
}

int take_event(const EventChannel& channel) { return take_event(channel.get()); }

int poll_flags(const EventChannel& channel) {
  pollfd watched{channel.fd(), POLLIN | POLLOUT | POLLPRI, 0};
  poll(&watched, 1, 0);
  return watched.revents;
}

void not_blocking() {
  say("not blocking");
  EventChannel channel;
  struct stat status {};
  TRY(fstat(channel.fd(), &status));
  TRY(S_ISCHR(status.st_mode));
  TRY(fcntl(channel.fd(), F_GETFD));
  TRY(fcntl(channel.fd(), F_GETFL) & O_NONBLOCK);
  TRY(fcntl(channel.fd(), F_SETFL, O_NONBLOCK));
  TRY(take_event(channel));
  TRY(poll_flags(channel));
  cause_event(channel);
  TRY(readable(channel.fd(), kTimeoutMs));
  TRY(poll_flags(channel));
  TRY(take_event(channel));
  TRY(poll_flags(channel));
  TRY(take_event(channel));

  rdma_cm_id* id = cause_event(channel);
  TRY(readable(channel.fd(), kTimeoutMs));
  TRY(channel.destroy(id));
  TRY(poll_flags(channel));
  TRY(take_event(channel));
}

void with_epoll(uint32_t mode) {
  say("epoll, %s", mode ? "edge-triggered" : "level-triggered");
  EventChannel channel;
  const int epoll = epoll_create1(0);
  epoll_event event{EPOLLIN | mode, {}};
  TRY(epoll_ctl(epoll, EPOLL_CTL_ADD, channel.fd(), &event));
  TRY(epoll_wait(epoll, &event, 1, 0));
  cause_event(channel);
  TRY(epoll_wait(epoll, &event, 1, kTimeoutMs));
  TRY(epoll_wait(epoll, &event, 1, 0));
  cause_event(channel);
  TRY(epoll_wait(epoll, &event, 1, kTimeoutMs));
  TRY(take_event(channel));
  TRY(take_event(channel));
  TRY(epoll_wait(epoll, &event, 1, 0));
  close(epoll);
}

void from_threads() {
  say("four threads share the events");
  constexpr int kThreads = 4, kEach = 25;
  EventChannel channel;
  std::atomic<int> taken = 0;
  {
    std::vector<std::jthread> readers;
    readers.reserve(kThreads);
    for (int i = 0; i < kThreads; ++i) {
      readers.emplace_back([&] {
        for (int n = 0; n < kEach; ++n) taken += take_event(channel) == 0;
      });
    }
    for (int i = 0; i < kThreads * kEach; ++i) cause_event(channel);
  }
  TRY(taken.load());
  TRY(poll_flags(channel));
}

void interrupted() {
  say("a signal, and cancellation");
  EventChannel channel;
  struct sigaction action {};
  action.sa_handler = [](int) {};
  sigaction(SIGALRM, &action, nullptr);
  const itimerval often{{0, 50'000}, {0, 50'000}}, never{};
  setitimer(ITIMER_REAL, &often, nullptr);
  TRY(take_event(channel));
  setitimer(ITIMER_REAL, &never, nullptr);

  pthread_t reader{};
  const auto read_forever = [](void* from) -> void* {
    while (take_event(*static_cast<EventChannel*>(from)) == 0) continue;
    return nullptr;
  };
  pthread_create(&reader, nullptr, read_forever, &channel);
  channel.show_quiet();
  pthread_cancel(reader);
  void* result = nullptr;
  pthread_join(reader, &result);
  TRY(result == PTHREAD_CANCELED);
  cause_event(channel);
  channel.next();
}

void migrating() {
  say("an ID migrates with its event");
  EventChannel from, to;
  rdma_cm_id* id = cause_event(from);
  TRY(readable(from.fd(), kTimeoutMs));
  from.migrate(id, to);
  TRY(poll_flags(from));
  TRY(to.next() == id);
  TRY(rdma_resolve_route(id, kTimeoutMs));
  TRY(to.next() == id);
}

void after_fork() {
  say("after fork");
  EventChannel inherited;
  rdma_cm_id* id = inherited.listen({"0.0.0.0", 7310});
  if (fork() == 0) {
    TRY(rdma_create_id(inherited.get(), &id, nullptr, RDMA_PS_TCP));
    close(inherited.fd());
    EventChannel own;
    TRY(rdma_bind_addr(own.create(), Address("0.0.0.0", 7310).get()));
    TRY(rdma_bind_addr(own.create(), Address("0.0.0.0", 0).get()));
    _exit(0);
  }
  int status = -1;
  wait(&status);
  TRY(status);
  TRY(rdma_bind_addr(inherited.create(), Address("0.0.0.0", 7310).get()));
}

void closing() {
  say("closing a channel ends its IDs and frees its number");
  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_cm_id* id = nullptr;
  TRY(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
  TRY(rdma_bind_addr(id, Address("0.0.0.0", 7311).get()));
  const int number = channel->fd;
  rdma_destroy_event_channel(channel);
  EventChannel other;
  TRY(other.fd() == number);
  TRY(rdma_bind_addr(other.create(), Address("0.0.0.0", 7311).get()));

  channel = rdma_create_event_channel();
  int pipe_ends[2];
  char text[4] = {};
  TRY(pipe(pipe_ends));
  TRY(dup2(pipe_ends[1], channel->fd) == channel->fd);
  TRY(write(channel->fd, "abc", 3));
  TRY(read(pipe_ends[0], text, sizeof text));
  rdma_destroy_event_channel(channel);
  for (const int end : pipe_ends) close(end);
}

bool is_asleep(pid_t task) {
  std::ifstream stat("/proc/self/task/" + std::to_string(task) + "/stat");
  std::string number, name, state;
  return task != 0 && stat >> number >> name >> state && state == "S";
}

// As rping does when it ends.
void closing_under_a_reader() {
  say("a closed channel lasts while a thread waits on it");
  Address from(hosts.own, 7312), to(hosts.own, 7313);
  EventChannel server;
  server.listen(to);
  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_cm_id* id = nullptr;
  rdma_conn_param asked = parameters(0x51);
  TRY(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
  TRY(rdma_resolve_addr(id, from.get(), to.get(), kTimeoutMs));
  TRY(take_event(channel));
  TRY(rdma_resolve_route(id, kTimeoutMs));
  TRY(take_event(channel));
  TRY(rdma_connect(id, &asked));
  rdma_cm_id* request = server.next();

  std::atomic<pid_t> task = 0;
  std::atomic<bool> returned = false;
  std::thread reader([&] {
    rdma_cm_event* event = nullptr;
    task = gettid();
    TRY(rdma_get_cm_event(channel, &event));
    if (event) say("    %s", rdma_event_str(event->event));
    returned = true;
  });
  while (!returned && !is_asleep(task)) std::this_thread::yield();
  const int number = channel->fd;
  rdma_destroy_event_channel(channel);
  EventChannel other;
  TRY(other.fd() == number);
  TRY(rdma_bind_addr(other.create(), from.get()));
  TRY(returned.load());
  const int rejected = rdma_reject(request, nullptr, 0);
  reader.join();
  TRY(rejected);
  TRY(rdma_bind_addr(other.create(), from.get()));
}

}  // namespace

void run_descriptor() {
  not_blocking();
  with_epoll(0);
  with_epoll(EPOLLET);
  from_threads();
  interrupted();
  migrating();
  after_fork();
  closing();
  closing_under_a_reader();
}

}  // namespace differential
