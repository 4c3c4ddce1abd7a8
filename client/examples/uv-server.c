/* An echo server on libuv: one thread serves every connection, and never waits for the daemon. So it goes on
 * echoing while the daemon is stopped or restarts. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

#include "common.h"

/* Its address is its ID's user data. */
struct connection {
  struct ibv_pd* pd;
  struct endpoint endpoint;
  uv_poll_t received, sent;
  int open_handles;
};

static madmux_context* context;
static union madmux_address local;

/* False if nothing has completed, or the QP has failed: the CM then ends the connection. */
static bool take_completion(struct ibv_cq* cq, struct ibv_wc* completion) {
  void* unused;
  if (ibv_get_cq_event(cq->channel, &cq, &unused) == 0) ibv_ack_cq_events(cq, 1);
  ibv_req_notify_cq(cq, 0);
  return ibv_poll_cq(cq, 1, completion) == 1 && completion->status == IBV_WC_SUCCESS;
}

static void on_completion(uv_poll_t* handle, int status, int events) {
  struct connection* connection = handle->data;
  const struct endpoint* endpoint = &connection->endpoint;
  struct ibv_wc completion;
  if (status != 0 || !(events & UV_READABLE)) return;
  if (handle == &connection->sent) {
    if (take_completion(endpoint->qp->send_cq, &completion))
      uv_poll_start(&connection->received, UV_READABLE, on_completion);
  } else if (take_completion(endpoint->qp->recv_cq, &completion)) {
    post_send(endpoint, endpoint->memory->in, completion.byte_len);
    post_receive(endpoint);
    uv_poll_stop(handle); /* until the buffer of that answer is free again */
  }
}

static void watch(struct connection* connection, uv_poll_t* handle, struct ibv_cq* cq) {
  handle->data = connection;
  if (ibv_req_notify_cq(cq, 0) != 0 || uv_poll_init(uv_default_loop(), handle, cq->channel->fd) != 0)
    errx(1, "cannot watch a CQ");
  uv_poll_start(handle, UV_READABLE, on_completion);
  connection->open_handles++;
}

/* The request has brought its device and QP attributes along, so only the last two calls are pending. */
static void accept_request(madmux_id id) {
  struct connection* connection = calloc(1, sizeof *connection);
  if (!connection) err(1, "allocate a connection");
  connection->pd = open_device(context, id);
  connection->endpoint = create_endpoint(context, id, connection->pd, IBV_QPT_RC);
  const struct madmux_conn_params params = conn_params(&connection->endpoint);
  watch(connection, &connection->received, connection->endpoint.qp->recv_cq);
  watch(connection, &connection->sent, connection->endpoint.qp->send_cq);
  const bool is_ready = madmux_ready_qp(context, id, connection->endpoint.qp) == 0;
  check(madmux_set_option(context, id, MADMUX_OPT_USER_DATA, (uintptr_t)connection), "set the user data");
  check(is_ready ? madmux_accept(context, id, &params) : madmux_reject(context, id, NULL), "answer");
}

static void on_closed(uv_handle_t* handle) {
  struct connection* connection = handle->data;
  if (--connection->open_handles > 0) return;
  struct ibv_context* verbs = connection->pd->context;
  destroy_endpoint(&connection->endpoint);
  ibv_dealloc_pd(connection->pd);
  ibv_close_device(verbs);
  free(connection);
}

static void end_connection(madmux_id id, struct connection* connection) {
  check(madmux_destroy(context, id), "destroy");
  uv_close((uv_handle_t*)&connection->received, on_closed);
  uv_close((uv_handle_t*)&connection->sent, on_closed);
}

static void start_listening(void) {
  madmux_id listener;
  check(madmux_create(context, MADMUX_PS_TCP, MADMUX_QP_RC, 0, &listener), "create");
  check(madmux_bind(context, listener, &(struct madmux_bind_params){.local = &local.sa}), "bind");
  check(madmux_listen(context, listener, 0), "listen");
}

static void handle_event(const struct madmux_event* event) {
  struct connection* connection = (struct connection*)(uintptr_t)event->user_data;
  if (event->type == MADMUX_EVENT_REQUEST) {
    accept_request(event->id);
  } else if (event->type == MADMUX_EVENT_RESULT) {
    const struct madmux_result result = madmux_result_of(event);
    if (!connection) check(result.error, "start to listen");
    if (result.call == MADMUX_CALL_OPEN) start_listening();
    if (result.call == MADMUX_CALL_LISTEN) printf("listening on port %u\n", ntohs(local.in6.sin6_port));
    if (connection && result.error != 0) end_connection(event->id, connection);
  } else {
    printf("connection %" PRIu64 ": %s\n", event->id, madmux_event_name(event->type));
    if (!connection) errx(1, "the listener has ended");
    if (event->is_final) end_connection(event->id, connection);
  }
}

static void on_readable(uv_poll_t* handle, int status, int events) {
  struct madmux_event event;
  int result;
  if (status != 0 || !(events & UV_READABLE)) uv_poll_stop(handle);
  while ((result = madmux_get_event(context, &event, 0)) == 0) handle_event(&event);
  if (result != MADMUX_E_AGAIN && result != MADMUX_E_NO_DAEMON) check(result, "get an event");
}

int main(int argc, char** argv) {
  if (argc != 2) errx(2, "usage: uv-server PORT");
  local = parse_address("::", argv[1]);
  setlinebuf(stdout);
  check(madmux_open(&(struct madmux_options){.flags = MADMUX_NONBLOCK}, &context), "open");

  uv_poll_t events;
  if (uv_poll_init(uv_default_loop(), &events, madmux_fd(context)) != 0) errx(1, "cannot watch the context");
  uv_poll_start(&events, UV_READABLE, on_readable);
  return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
