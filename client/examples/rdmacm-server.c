/* An echo server on librdmacm that separates privileges as sshd does. The listener forks for each request,
 * and the child becomes USER and executes the worker, which makes the QP and accepts.
 *
 *   madmux-run rdmacm-server PORT USER */
#include <err.h>
#include <fcntl.h>
#include <grp.h>
#include <madmux/rdmacm.h>
#include <poll.h>
#include <pwd.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { kRequestFd = STDIN_FILENO, kMessageBytes = 4096, kBuffers = 2 };

static void check(int result, const char* what) {
  if (result != 0) err(1, "cannot %s", what);
}

static struct rdma_event_channel* open_channel(void) {
  struct rdma_event_channel* channel = rdma_create_event_channel();
  check(!channel, "create an event channel");
  return channel;
}

static enum rdma_cm_event_type next_event(struct rdma_event_channel* channel, struct rdma_cm_id** id) {
  struct rdma_cm_event* event;
  check(rdma_get_cm_event(channel, &event), "get an event");
  const enum rdma_cm_event_type type = event->event;
  *id = event->id;
  rdma_ack_cm_event(event);
  return type;
}

/* Sends back a buffer that has arrived, and receives into one that has left. It waits for no send, since
 * a peer that disconnects may never acknowledge it. */
static void echo(struct rdma_cm_id* id, struct ibv_comp_channel* completions, struct ibv_mr* memory) {
  struct ibv_cq* queue;
  void* unused;
  struct ibv_wc done;
  check(ibv_get_cq_event(completions, &queue, &unused), "get a completion");
  ibv_ack_cq_events(queue, 1);
  check(ibv_req_notify_cq(queue, 0), "ask for completions");
  while (ibv_poll_cq(queue, 1, &done) == 1 && done.status == IBV_WC_SUCCESS) {
    void* buffer = (void*)(uintptr_t)done.wr_id; /* NOLINT(performance-no-int-to-ptr) */
    if (queue == id->recv_cq) {
      check(rdma_post_send(id, buffer, buffer, done.byte_len, memory, IBV_SEND_SIGNALED), "send");
    } else {
      check(rdma_post_recv(id, buffer, buffer, kMessageBytes, memory), "receive");
    }
  }
}

static void work(void) {
  static char buffers[kBuffers][kMessageBytes];
  struct rdma_event_channel* channel = open_channel();
  struct rdma_cm_id *listener, *id;
  check(madmux_rdma_import(channel, kRequestFd, &listener, NULL), "import the request");
  close(kRequestFd);
  if (next_event(channel, &id) != RDMA_CM_EVENT_CONNECT_REQUEST) errx(1, "that was no request");
  rdma_destroy_id(listener);

  struct ibv_qp_init_attr wanted = {.cap = {kBuffers, kBuffers, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  check(rdma_create_qp(id, NULL, &wanted), "create a QP");
  struct ibv_mr* memory = rdma_reg_msgs(id, buffers, sizeof buffers);
  check(!memory, "register memory");
  for (int i = 0; i < kBuffers; ++i)
    check(rdma_post_recv(id, buffers[i], buffers[i], kMessageBytes, memory), "receive");
  check(ibv_req_notify_cq(id->recv_cq, 0) || ibv_req_notify_cq(id->send_cq, 0), "ask for completions");
  check(rdma_accept(id, NULL), "accept");

  enum rdma_cm_event_type last = RDMA_CM_EVENT_ESTABLISHED;
  struct pollfd watched[] = {
      {channel->fd, POLLIN, 0}, {id->recv_cq_channel->fd, POLLIN, 0}, {id->send_cq_channel->fd, POLLIN, 0}};
  while (last == RDMA_CM_EVENT_ESTABLISHED && poll(watched, 3, -1) > 0) {
    if (watched[1].revents) echo(id, id->recv_cq_channel, memory);
    if (watched[2].revents) echo(id, id->send_cq_channel, memory);
    if (watched[0].revents) last = next_event(channel, &id);
  }
  printf("worker %d of user %u: %s\n", getpid(), getuid(), rdma_event_str(last));
  rdma_disconnect(id);
}

/* If the child dies before the worker has accepted, the peer is rejected. */
static void start_worker(int request, const struct passwd* user) {
  const pid_t child = fork();
  if (child < 0) warn("cannot fork");
  if (child != 0) return;
  check(dup2(request, kRequestFd) < 0 || fcntl(kRequestFd, F_SETFD, 0), "keep the request");
  check(setgroups(0, NULL) || setgid(user->pw_gid) || setuid(user->pw_uid), "change user");
  execl("/proc/self/exe", "rdmacm-server", "--worker", NULL);
  err(1, "cannot execute the worker");
}

static void serve(const char* port, const struct passwd* user) {
  const struct rdma_addrinfo hints = {.ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP};
  struct rdma_addrinfo* address;
  struct rdma_event_channel* channel = open_channel();
  struct rdma_cm_id* id;
  if (rdma_getaddrinfo(NULL, port, &hints, &address) != 0) errx(2, "%s is no port", port);
  check(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "create an ID");
  check(rdma_bind_addr(id, address->ai_src_addr) || rdma_listen(id, 0), "listen");
  rdma_freeaddrinfo(address);
  signal(SIGCHLD, SIG_IGN);
  for (enum rdma_cm_event_type type; (type = next_event(channel, &id)) != RDMA_CM_EVENT_DEVICE_REMOVAL;) {
    if (type != RDMA_CM_EVENT_CONNECT_REQUEST) continue;
    const int request = madmux_rdma_export(id);
    if (request < 0 && errno == EOPNOTSUPP) errx(1, "librdmacm alone has no hand-off; use madmux-run");
    if (request < 0) warn("cannot export a request");
    rdma_destroy_id(id);
    if (request < 0) continue;
    start_worker(request, user);
    close(request);
  }
  errx(1, "the device was removed");
}

int main(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[1], "--worker") == 0) {
    work();
    return 0;
  }
  if (argc != 3) errx(2, "usage: madmux-run rdmacm-server PORT USER");
  const struct passwd* user = getpwnam(argv[2]);
  if (!user) errx(2, "there is no user %s", argv[2]);
  serve(argv[1], user);
}
