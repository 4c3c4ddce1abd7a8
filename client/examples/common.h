/* What the examples share: addresses, errors, and a QP that exchanges one message at a time. */
#ifndef MADMUX_EXAMPLES_COMMON_H
#define MADMUX_EXAMPLES_COMMON_H

#include <madmux/verbs.h>
#include <stdbool.h>

#define MESSAGE_MAX 4096

struct endpoint {
  struct ibv_qp* qp;
  struct ibv_mr* mr; /* of `memory` */
  struct {
    char in[MESSAGE_MAX], out[MESSAGE_MAX];
  } * memory;
};

/* These end the process with a message if anything fails. */
void check(int result, const char* what);
unsigned parse_number(const char* text, unsigned max);
union madmux_address parse_address(const char* host, const char* port);
/* A new RC ID whose device, port and path to `host` are chosen. */
madmux_id resolve(madmux_context* context, const char* host, const char* port);
/* Waits for the next event, which must be of this type. */
struct madmux_event expect_event(madmux_context* context, enum madmux_event_type type);
/* A protection domain on the device that `id` is tied to. */
struct ibv_pd* open_device(madmux_context* context, madmux_id id);
/* A QP in INIT, with a receive posted. */
struct endpoint create_endpoint(madmux_context* context, madmux_id id, struct ibv_pd* pd,
                                enum ibv_qp_type type);
void destroy_endpoint(const struct endpoint* endpoint);
struct madmux_conn_params conn_params(const struct endpoint* endpoint);
void post_receive(const struct endpoint* endpoint);
void post_send(const struct endpoint* endpoint, const void* data, size_t length);

/* Waits for a completion. False if `other_fd` (-1 for none) turns readable first. */
bool wait_for_completion(struct ibv_cq* cq, int other_fd, struct ibv_wc* completion);
/* Sends up to MESSAGE_MAX bytes, and waits for the peer's HCA to acknowledge them. */
void send_message(const struct endpoint* endpoint, const void* data, size_t length);
/* Waits for a message and gives its length, or -1 if `other_fd` turns readable first. */
int receive_message(const struct endpoint* endpoint, int other_fd, void* buffer);

#endif
