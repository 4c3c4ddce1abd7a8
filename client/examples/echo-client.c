/* Sends its standard input to an echo server, and prints what comes back. */
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "common.h"

/* Reading events whenever the descriptor is readable is also what carries a program over a daemon restart. */
static void exit_if_ended(madmux_context* context) {
  struct madmux_event event;
  const int result = madmux_get_event(context, &event, 0);
  if (result == MADMUX_E_AGAIN) return;
  check(result, "get an event");
  if (event.is_final) errx(1, "%s", madmux_event_name(event.type));
}

static void echo_input(madmux_context* context, const struct endpoint* endpoint) {
  struct pollfd fds[] = {{.fd = STDIN_FILENO, .events = POLLIN},
                         {.fd = madmux_fd(context), .events = POLLIN}};
  char message[MESSAGE_MAX];
  for (;;) {
    if (poll(fds, 2, -1) < 0) err(1, "poll");
    if (fds[1].revents) exit_if_ended(context);
    if (!fds[0].revents) continue;
    ssize_t length = read(STDIN_FILENO, message, sizeof message);
    if (length < 0) err(1, "read");
    if (length == 0) return;
    send_message(endpoint, message, length);
    while ((length = receive_message(endpoint, madmux_fd(context), message)) < 0) exit_if_ended(context);
    fwrite(message, 1, length, stdout);
    fflush(stdout);
  }
}

int main(int argc, char** argv) {
  if (argc != 3) errx(2, "usage: echo-client HOST PORT");
  madmux_context* context;
  check(madmux_open(NULL, &context), "open");
  const madmux_id id = resolve(context, argv[1], argv[2]);

  const struct endpoint endpoint = create_endpoint(context, id, open_device(context, id), IBV_QPT_RC);
  const struct madmux_conn_params params = conn_params(&endpoint);
  check(madmux_connect(context, id, &params), "connect");
  expect_event(context, MADMUX_EVENT_RESPONSE);
  check(madmux_ready_qp(context, id, endpoint.qp), "ready the QP");
  check(madmux_establish(context, id), "establish");
  expect_event(context, MADMUX_EVENT_ESTABLISHED);

  echo_input(context, &endpoint);

  check(madmux_disconnect(context, id), "disconnect");
  expect_event(context, MADMUX_EVENT_DISCONNECTED);
  madmux_close(context);
  return 0;
}
