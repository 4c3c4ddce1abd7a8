/* Listens on every HCA of the daemon, and forks a process for each connection, which echoes its messages.
 * LOCAL and REMOTE narrow the listener to one address of this host, and to one peer. */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "common.h"

static bool has_ended(madmux_context* context) {
  struct madmux_event event;
  const int result = madmux_get_event(context, &event, 0);
  if (result == MADMUX_E_AGAIN) return false;
  check(result, "get an event");
  printf("process %d: %s\n", getpid(), madmux_event_name(event.type));
  return event.is_final;
}

/* In the child. The request has not been accepted yet, so the QP is this process's own. */
static void serve(int handoff) {
  madmux_context* context;
  madmux_id id;
  check(madmux_adopt(NULL, handoff, &context, &id), "adopt the request");
  close(handoff);

  const struct endpoint endpoint = create_endpoint(context, id, open_device(context, id), IBV_QPT_RC);
  const struct madmux_conn_params params = conn_params(&endpoint);
  check(madmux_ready_qp(context, id, endpoint.qp), "ready the QP");
  check(madmux_accept(context, id, &params), "accept");
  do {
    char message[MESSAGE_MAX];
    int length;
    while ((length = receive_message(&endpoint, madmux_fd(context), message)) >= 0)
      send_message(&endpoint, message, length);
  } while (!has_ended(context));
  madmux_close(context);
}

int main(int argc, char** argv) {
  if (argc < 2 || argc > 4) errx(2, "usage: echo-server PORT [LOCAL [REMOTE]]");
  const union madmux_address local = parse_address(argc > 2 ? argv[2] : "::", argv[1]);
  const union madmux_address remote = parse_address(argc > 3 ? argv[3] : "::", "0");
  const struct madmux_bind_params where = {.local = &local.sa, .remote = argc > 3 ? &remote.sa : NULL};
  setlinebuf(stdout);
  signal(SIGCHLD, SIG_IGN);

  madmux_context* context;
  madmux_id listener;
  check(madmux_open(NULL, &context), "open");
  check(madmux_create(context, MADMUX_PS_TCP, MADMUX_QP_RC, 0, &listener), "create");
  check(madmux_bind(context, listener, &where), "bind");
  check(madmux_listen(context, listener, 0), "listen");
  printf("listening on port %s\n", argv[1]);

  for (;;) {
    const struct madmux_event request = expect_event(context, MADMUX_EVENT_REQUEST);
    int handoff;
    check(madmux_export(context, request.id, &handoff), "export the request");
    const pid_t child = fork();
    if (child == 0) {
      madmux_close(context); /* frees the child's inert copy; the listener stays */
      printf("process %d: request on %s port %u\n", getpid(), request.device, request.port_num);
      serve(handoff);
      return 0;
    }
    if (child < 0) warn("fork");
    close(handoff); /* if this was the last copy, the peer is refused */
  }
}
