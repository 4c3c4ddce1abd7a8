#include "common.h"

#include <err.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>

void check(int result, const char* what) {
  if (result == MADMUX_E_SYSTEM) err(1, "%s", what);
  if (result < 0) errx(1, "%s: %s", what, madmux_strerror(result));
}

unsigned parse_number(const char* text, unsigned max) {
  char* end;
  const unsigned long value = strtoul(text, &end, 10);
  if (end == text || *end != '\0' || value > max) errx(2, "%s: expected a number up to %u", text, max);
  return (unsigned)value;
}

union madmux_address parse_address(const char* host, const char* port) {
  union madmux_address address = {.in6 = {0}};
  struct addrinfo* found;
  parse_number(port, UINT16_MAX);
  const int error = getaddrinfo(host, port, NULL, &found);
  if (error != 0) errx(2, "%s: %s", host, gai_strerror(error));
  memcpy(&address, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return address;
}

madmux_id resolve(madmux_context* context, const char* host, const char* port) {
  const union madmux_address peer = parse_address(host, port);
  madmux_id id;
  check(madmux_create(context, MADMUX_PS_TCP, MADMUX_QP_RC, 0, &id), "create");
  check(madmux_resolve(context, id, &(struct madmux_resolve_params){.destination = &peer.sa}), "resolve");
  return id;
}

struct madmux_event expect_event(madmux_context* context, enum madmux_event_type type) {
  struct madmux_event event;
  check(madmux_get_event(context, &event, -1), "get an event");
  if (event.type == type) return event;
  if (event.type == MADMUX_EVENT_SESSION_FAILED)
    errx(1, "channel %u: %s, status %u", event.channel_index, madmux_event_name(event.cause), event.status);
  errx(1, "%s, status %u", madmux_event_name(event.type), event.status);
}

struct ibv_pd* open_device(madmux_context* context, madmux_id id) {
  struct madmux_info info;
  check(madmux_query(context, id, &info), "query");
  struct ibv_device** devices = ibv_get_device_list(NULL);
  struct ibv_device** device = devices;
  while (device && *device && strcmp(ibv_get_device_name(*device), info.port.device) != 0) device++;
  if (!device || !*device) errx(1, "libibverbs has no device %s; see ibv_devices", info.port.device);
  struct ibv_context* verbs = ibv_open_device(*device);
  struct ibv_pd* pd = verbs ? ibv_alloc_pd(verbs) : NULL;
  if (!pd) err(1, "open %s", info.port.device);
  ibv_free_device_list(devices);
  return pd;
}

static struct ibv_cq* create_cq(struct ibv_context* verbs) {
  struct ibv_comp_channel* channel = ibv_create_comp_channel(verbs);
  struct ibv_cq* cq = channel ? ibv_create_cq(verbs, 1, NULL, channel, 0) : NULL;
  if (!cq) err(1, "create a CQ");
  return cq;
}

struct endpoint create_endpoint(madmux_context* context, madmux_id id, struct ibv_pd* pd,
                                enum ibv_qp_type type) {
  struct ibv_qp_init_attr attr = {
      .send_cq = create_cq(pd->context),
      .recv_cq = create_cq(pd->context),
      .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = type,
      .sq_sig_all = 1,
  };
  struct endpoint endpoint = {.qp = ibv_create_qp(pd, &attr), .memory = calloc(1, sizeof *endpoint.memory)};
  if (!endpoint.qp || !endpoint.memory) err(1, "create a QP");
  endpoint.mr = ibv_reg_mr(pd, endpoint.memory, sizeof *endpoint.memory, IBV_ACCESS_LOCAL_WRITE);
  if (!endpoint.mr) err(1, "register memory");
  check(madmux_modify_qp(context, id, endpoint.qp, MADMUX_QPS_INIT), "move the QP to INIT");
  post_receive(&endpoint);
  return endpoint;
}

static void destroy_cq(struct ibv_cq* cq) {
  struct ibv_comp_channel* channel = cq->channel;
  ibv_destroy_cq(cq);
  ibv_destroy_comp_channel(channel);
}

void destroy_endpoint(const struct endpoint* endpoint) {
  struct ibv_cq *sends = endpoint->qp->send_cq, *receives = endpoint->qp->recv_cq;
  ibv_destroy_qp(endpoint->qp);
  destroy_cq(sends);
  destroy_cq(receives);
  ibv_dereg_mr(endpoint->mr);
  free(endpoint->memory);
}

struct madmux_conn_params conn_params(const struct endpoint* endpoint) {
  return (struct madmux_conn_params){.qp_num = endpoint->qp->qp_num, .retry_count = 7, .rnr_retry_count = 7};
}

void post_receive(const struct endpoint* endpoint) {
  struct ibv_sge piece = {(uintptr_t)endpoint->memory->in, MESSAGE_MAX, endpoint->mr->lkey};
  struct ibv_recv_wr request = {.sg_list = &piece, .num_sge = 1}, *refused;
  if ((errno = ibv_post_recv(endpoint->qp, &request, &refused)) != 0) err(1, "post a receive");
}

bool wait_for_completion(struct ibv_cq* cq, int other_fd, struct ibv_wc* completion) {
  for (;;) {
    if (ibv_req_notify_cq(cq, 0) != 0) errx(1, "cannot arm the CQ");
    const int count = ibv_poll_cq(cq, 1, completion);
    if (count < 0) errx(1, "cannot poll the CQ");
    /* On iWARP the kernel flushes the QP when the connection ends, and the event follows. */
    if (count > 0 && completion->status == IBV_WC_WR_FLUSH_ERR && other_fd >= 0) continue;
    if (count > 0 && completion->status != IBV_WC_SUCCESS)
      errx(1, "%s", ibv_wc_status_str(completion->status));
    if (count > 0) return true;

    struct pollfd fds[] = {{.fd = cq->channel->fd, .events = POLLIN}, {.fd = other_fd, .events = POLLIN}};
    void* unused;
    if (poll(fds, 2, -1) < 0) err(1, "poll");
    if (!fds[0].revents) return false;
    if (ibv_get_cq_event(cq->channel, &cq, &unused) != 0) err(1, "read the CQ's event");
    ibv_ack_cq_events(cq, 1);
  }
}

void post_send(const struct endpoint* endpoint, const void* data, size_t length) {
  memcpy(endpoint->memory->out, data, length);
  struct ibv_sge piece = {(uintptr_t)endpoint->memory->out, (uint32_t)length, endpoint->mr->lkey};
  struct ibv_send_wr request = {.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND}, *refused;
  if ((errno = ibv_post_send(endpoint->qp, &request, &refused)) != 0) err(1, "post a send");
}

void send_message(const struct endpoint* endpoint, const void* data, size_t length) {
  struct ibv_wc completion;
  post_send(endpoint, data, length);
  wait_for_completion(endpoint->qp->send_cq, -1, &completion);
}

int receive_message(const struct endpoint* endpoint, int other_fd, void* buffer) {
  struct ibv_wc completion;
  if (!wait_for_completion(endpoint->qp->recv_cq, other_fd, &completion)) return -1;
  memcpy(buffer, endpoint->memory->in, completion.byte_len);
  post_receive(endpoint);
  return (int)completion.byte_len;
}
