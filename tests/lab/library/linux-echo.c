/* An echo server and client on librdmacm and the kernel's CM: the peer of the library's scenarios.
 *   linux-echo serve PORT [LIMIT]            refuses a request while LIMIT connections are open
 *   linux-echo connect HOST PORT [SOURCE]    sends standard input, and prints what comes back
 * Both print their CM events. */
#include <err.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MUST(call) \
  if ((call) != 0) err(1, #call)

enum { MESSAGE_MAX = 4096, RESOLVE_TIMEOUT_MS = 30000 };

struct link {
  struct rdma_cm_id* id;
  struct ibv_mr* mr;
  pthread_t thread;
  char in[MESSAGE_MAX], out[MESSAGE_MAX];
};

static struct rdma_conn_param many_retries = {.retry_count = 7, .rnr_retry_count = 7};

static struct sockaddr* parse_address(const char* host, const char* port) {
  struct addrinfo* found;
  if (getaddrinfo(host, port, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found) != 0)
    errx(2, "bad address %s", host);
  return found->ai_addr;
}

static struct rdma_cm_event next_event(struct rdma_event_channel* channel) {
  struct rdma_cm_event* event;
  MUST(rdma_get_cm_event(channel, &event));
  const struct rdma_cm_event copy = *event;
  rdma_ack_cm_event(event);
  char peer[NI_MAXHOST] = "";
  getnameinfo(rdma_get_peer_addr(copy.id), sizeof(struct sockaddr_in6), peer, sizeof peer, NULL, 0,
              NI_NUMERICHOST);
  if (copy.event > RDMA_CM_EVENT_ROUTE_RESOLVED || copy.status != 0)
    printf("%s status %d peer %s\n", rdma_event_str(copy.event) + strlen("RDMA_CM_EVENT_"), copy.status,
           peer);
  return copy;
}

static void expect_event(struct rdma_event_channel* channel, enum rdma_cm_event_type type) {
  if (next_event(channel).event != type) exit(1);
}

static struct link* create_link(struct rdma_cm_id* id) {
  struct ibv_qp_init_attr attr = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
  struct link* link = calloc(1, sizeof *link);
  if (!link) err(1, "calloc");
  link->id = id;
  id->context = link;
  MUST(rdma_create_qp(id, NULL, &attr));
  link->mr = rdma_reg_msgs(id, link, sizeof *link);
  if (!link->mr) err(1, "rdma_reg_msgs");
  MUST(rdma_post_recv(id, NULL, link->in, MESSAGE_MAX, link->mr));
  return link;
}

static int send_out(struct link* link, size_t length) {
  struct ibv_wc completion;
  if (rdma_post_send(link->id, NULL, link->out, length, link->mr, 0) != 0) return -1;
  return rdma_get_send_comp(link->id, &completion) == 1 && completion.status == IBV_WC_SUCCESS ? 0 : -1;
}

/* Leaves the message in `out`. */
static int receive(struct link* link) {
  struct ibv_wc completion;
  if (rdma_get_recv_comp(link->id, &completion) != 1 || completion.status != IBV_WC_SUCCESS) return -1;
  memcpy(link->out, link->in, completion.byte_len);
  return rdma_post_recv(link->id, NULL, link->in, MESSAGE_MAX, link->mr) == 0 ? (int)completion.byte_len : -1;
}

static void* echo(void* link) {
  int length;
  while ((length = receive(link)) >= 0 && send_out(link, length) == 0) continue;
  return NULL;
}

static void destroy_link(struct link* link) {
  rdma_disconnect(link->id);
  MUST(ibv_modify_qp(link->id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
  pthread_join(link->thread, NULL);
  rdma_destroy_qp(link->id);
  rdma_dereg_mr(link->mr);
  rdma_destroy_id(link->id);
  free(link);
}

static void serve(struct rdma_cm_id* listener, const char* port, int room) {
  MUST(rdma_bind_addr(listener, parse_address("::", port)));
  MUST(rdma_listen(listener, 64));
  puts("listening");
  for (;;) {
    const struct rdma_cm_event event = next_event(listener->channel);
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST && room == 0) {
      MUST(rdma_reject(event.id, "full", 4));
      rdma_destroy_id(event.id);
    } else if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      struct link* link = create_link(event.id);
      MUST(rdma_accept(event.id, &many_retries));
      MUST(pthread_create(&link->thread, NULL, echo, link));
      room--;
    } else if (event.event != RDMA_CM_EVENT_ESTABLISHED && event.id != listener) {
      destroy_link(event.id->context);
      room++;
    }
  }
}

static int run_client(struct rdma_cm_id* id, struct sockaddr* source, struct sockaddr* destination) {
  MUST(rdma_resolve_addr(id, source, destination, RESOLVE_TIMEOUT_MS));
  expect_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  MUST(rdma_resolve_route(id, RESOLVE_TIMEOUT_MS));
  expect_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  struct link* link = create_link(id);
  MUST(rdma_connect(id, &many_retries));
  expect_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);

  struct pollfd fds[] = {{.fd = STDIN_FILENO, .events = POLLIN}, {.fd = id->channel->fd, .events = POLLIN}};
  ssize_t length;
  while (poll(fds, 2, -1) > 0 && !fds[1].revents &&
         (length = read(STDIN_FILENO, link->out, MESSAGE_MAX)) > 0) {
    if (send_out(link, length) != 0) errx(1, "the send failed");
    memset(link->out, 0, MESSAGE_MAX);
    if ((length = receive(link)) < 0) errx(1, "the receive failed");
    fwrite(link->out, 1, length, stdout);
    fflush(stdout);
  }
  MUST(rdma_disconnect(id));
  const struct rdma_cm_event last = next_event(id->channel);
  return last.event == RDMA_CM_EVENT_DISCONNECTED && last.status == 0 ? 0 : 1;
}

int main(int argc, char** argv) {
  struct rdma_event_channel* channel = rdma_create_event_channel();
  struct rdma_cm_id* id;
  if (!channel) err(1, "rdma_create_event_channel");
  MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
  setlinebuf(stdout);
  if (argc >= 3 && strcmp(argv[1], "serve") == 0) serve(id, argv[2], argc > 3 ? atoi(argv[3]) : INT32_MAX);
  if (argc >= 4 && strcmp(argv[1], "connect") == 0)
    return run_client(id, argc > 4 ? parse_address(argv[4], "0") : NULL, parse_address(argv[2], argv[3]));
  errx(2, "usage: linux-echo serve PORT [LIMIT] | connect HOST PORT [SOURCE]");
}
