// What the receiving process may be like, and what the preload leaves as it is.

#include <dlfcn.h>
#include <rdma/rdma_verbs.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "ends.hpp"

namespace hand_off {
namespace {

constexpr uid_t kNobody = 65534;

class Mailbox {
 public:
  explicit Mailbox(rdma_cm_id* id) : id_(id), memory_(rdma_reg_msgs(id, text_.data(), text_.size())) {
    MUST(memory_ && rdma_post_recv(id, nullptr, text_.data(), text_.size(), memory_) == 0);
  }

  void send(const std::string& text) {
    text_ = {};
    text.copy(text_.data(), text_.size() - 1);
    MUST(rdma_post_send(id_, nullptr, text_.data(), text_.size(), memory_, 0) == 0);
    MUST(rdma_get_send_comp(id_, &done_) == 1 && done_.status == IBV_WC_SUCCESS);
  }

  std::string receive() {
    MUST(rdma_get_recv_comp(id_, &done_) == 1 && done_.status == IBV_WC_SUCCESS);
    return text_.data();
  }

 private:
  std::array<char, 32> text_{};
  rdma_cm_id* id_;
  ibv_mr* memory_;
  ibv_wc done_{};
};

// A child, which does not call exec, answers one message.
void serve_by_child(rdma_cm_id* listener, const std::function<void()>& confine) {
  rdma_cm_id* client = ask("hello");
  Mailbox at_client(client);
  const int fd = give_away(expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id);
  const pid_t child = start_child([&] {
    confine();
    MUST(setgid(kNobody) == 0 && setuid(kNobody) == 0);
    rdma_cm_id* id = expect(take(open_channel(), fd)->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
    give_qp(id);
    Mailbox at_worker(id);
    MUST(rdma_accept(id, nullptr) == 0);
    at_worker.send(at_worker.receive() + " back");
  });
  close(fd);
  expect(client->channel, RDMA_CM_EVENT_ESTABLISHED);
  at_client.send("there and");
  MUST(at_client.receive() == "there and back");
  await_child(child);
}

int count_resources(const std::string& kind) {
  FILE* listing = popen(("env -u LD_PRELOAD rdma resource show " + kind).c_str(), "r");
  int lines = 0;
  for (int next = 0; (next = fgetc(listing)) != EOF;) lines += next == '\n';
  MUST(pclose(listing) == 0);
  return lines;
}

std::atomic<rdma_cm_id*> to_disconnect;

}  // namespace

void forked_worker() {
  rdma_cm_id* listener = listen_at();
  const int qps = count_resources("qp"), domains = count_resources("pd");
  serve_by_child(listener, [] {});
  // The client's QP is still there. Nothing of the worker's is.
  MUST(count_resources("qp") == qps + 1 && count_resources("pd") == domains);
}

// It has no network, not even lo, and nothing but devices in its root directory.
void confined_worker() {
  serve_by_child(listen_at(), [] {
    MUST(unshare(CLONE_NEWNS | CLONE_NEWNET) == 0 && mount("", "/", "", MS_PRIVATE | MS_REC, nullptr) == 0);
    MUST(mount("", "/mnt", "tmpfs", 0, nullptr) == 0 && mkdir("/mnt/dev", 0755) == 0);
    MUST(mount("/dev", "/mnt/dev", "", MS_BIND, nullptr) == 0 && chroot("/mnt") == 0 && chdir("/") == 0);
  });
}

void real_device() {
  const rdma_cm_id* listener = take(open_channel(), give_away(listen_at()));
  const std::filesystem::directory_iterator threads("/proc/self/task");
  MUST(std::distance(begin(threads), end(threads)) == 1);
  MUST(std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(listener->channel->fd)) ==
       "/dev/infiniband/rdma_cm");
}

// The signal comes in the middle of other commands, and of hand-offs.
void disconnect_in_handler() {
  rdma_cm_id *listener = listen_at(), *client = ask("hello");
  rdma_event_channel* channel = open_channel();
  const int fd = madmux_rdma_export(expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id);
  rdma_cm_id* request = expect(take(channel, fd)->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
  accept_and_establish(request, client);
  to_disconnect = request;
  signal(SIGALRM, [](int) {
    const int errno_before = errno;
    if (rdma_disconnect(to_disconnect) == 0) to_disconnect = nullptr;
    errno = errno_before;
  });
  ualarm(100'000, 0);
  while (to_disconnect) listener = take(channel, give_away(listener));
  expect(client->channel, RDMA_CM_EVENT_DISCONNECTED);
}

// These calls came with rdma-core 60, whose header the lab may not have.
void user_events() {
  constexpr auto kAddrinfoResolved = 16, kUser = 18;
  const auto write_event =
      reinterpret_cast<int (*)(rdma_cm_id*, int, int, uint64_t)>(dlsym(RTLD_DEFAULT, "rdma_write_cm_event"));
  const auto resolve = reinterpret_cast<int (*)(rdma_cm_id*, const char*, const char*, const rdma_addrinfo*)>(
      dlsym(RTLD_DEFAULT, "rdma_resolve_addrinfo"));
  MUST(write_event && resolve);
  const auto expect_new = [](rdma_cm_id* id, int type, int status) {
    rdma_cm_event* event = nullptr;
    int its_type = 0;
    uint64_t argument = 0;
    MUST(has_event(id->channel, 60'000) && rdma_get_cm_event(id->channel, &event) == 0);
    memcpy(&its_type, &event->event, sizeof its_type);
    memcpy(&argument, &event->param, sizeof argument);
    MUST(its_type == type && event->id == id && event->status == status);
    rdma_ack_cm_event(event);
    return argument;
  };
  rdma_cm_id* idle = nullptr;
  MUST(rdma_create_id(open_channel(), &idle, nullptr, RDMA_PS_TCP) == 0);
  MUST(resolve(idle, "192.0.2.2", "7000", nullptr) == 0);
  expect_new(idle, kAddrinfoResolved, 0);
  for (rdma_cm_id* id : {idle, take(open_channel(), give_away(listen_at()))}) {
    MUST(write_event(id, kUser, 7, 0x1122334455667788) == 0);
    MUST(expect_new(id, kUser, 7) == 0x1122334455667788);
    MUST(rdma_destroy_id(id) == 0);
  }
}

}  // namespace hand_off
