/* Connects COUNT QPs to an echo server as one session, and exchanges a message on each. */
#include <err.h>
#include <stdio.h>

#include "common.h"

#define CHANNELS_MAX 64

int main(int argc, char** argv) {
  if (argc != 4) errx(2, "usage: session-client HOST PORT COUNT");
  const unsigned count = parse_number(argv[3], CHANNELS_MAX);
  madmux_context* context;
  check(madmux_open(NULL, &context), "open");
  const madmux_id session = resolve(context, argv[1], argv[2]);

  /* Every channel will be on the session's device, so they can share a protection domain. */
  struct ibv_pd* pd = open_device(context, session);
  struct endpoint endpoints[CHANNELS_MAX];
  struct madmux_conn_params params[CHANNELS_MAX];
  madmux_id channels[CHANNELS_MAX];
  for (unsigned i = 0; i < count; i++) {
    endpoints[i] = create_endpoint(context, session, pd, IBV_QPT_RC);
    params[i] = conn_params(&endpoints[i]);
  }
  check(madmux_session_connect(context, session, params, count, channels), "connect");
  expect_event(context, MADMUX_EVENT_SESSION_RESPONSE);
  for (unsigned i = 0; i < count; i++)
    check(madmux_ready_qp(context, channels[i], endpoints[i].qp), "ready a QP");
  check(madmux_establish(context, session), "establish");
  const struct madmux_event up = expect_event(context, MADMUX_EVENT_SESSION_UP);
  printf("%u channels are up on %s port %u\n", count, up.device, up.port_num);

  for (unsigned i = 0; i < count; i++) {
    char message[MESSAGE_MAX];
    send_message(&endpoints[i], message, snprintf(message, sizeof message, "hello on channel %u\n", i));
    fwrite(message, 1, receive_message(&endpoints[i], -1, message), stdout);
  }

  struct madmux_event event;
  check(madmux_disconnect(context, session), "disconnect");
  do check(madmux_get_event(context, &event, -1), "get an event");
  while (event.id != session); /* each channel's final event comes before the session's */
  madmux_close(context);
  return 0;
}
