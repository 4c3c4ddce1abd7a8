/* Hand-off for librdmacm programs that run under madmux-run, or are linked with `pkg-config madmux-rdmacm`.
 * See madmux_rdma_export(3). It is all inline, so a program that includes it also runs without either,
 * where both calls fail with EOPNOTSUPP. */
#ifndef MADMUX_RDMACM_H
#define MADMUX_RDMACM_H

#include <errno.h>
#include <madmux/rdmacm_abi.h>
#include <rdma/rdma_cma.h>
#include <string.h>

static inline int madmux_rdma_call(struct rdma_cm_id* id, int name, struct madmux_rdma_transfer* transfer) {
  if (rdma_set_option(id, MADMUX_RDMA_OPTION_LEVEL, name, transfer, sizeof *transfer) == 0) return 0;
  if (errno == ENOSYS) errno = EOPNOTSUPP;
  return -1;
}

/* Turns a request that is not yet accepted, or a listener, into a close-on-exec descriptor. The caller then
 * destroys `id` as usual, which the peer does not notice. Gives -1, with errno, on failure. */
static inline int madmux_rdma_export(struct rdma_cm_id* id) {
  struct madmux_rdma_transfer transfer;
  memset(&transfer, 0, sizeof transfer);
  transfer.port_space = (uint16_t)id->ps;
  transfer.qp_type = (uint16_t)id->qp_type;
  return madmux_rdma_call(id, MADMUX_RDMA_EXPORT, &transfer) == 0 ? transfer.fd : -1;
}

/* Takes what `fd` holds into `channel`. If that is a listener, `*listener` is it. If it is a request, that
 * comes as RDMA_CM_EVENT_CONNECT_REQUEST from `*listener`, which gets no other; destroy it after that event.
 * The caller still closes `fd`. Gives 0, or -1 with errno. */
static inline int madmux_rdma_import(struct rdma_event_channel* channel, int fd, struct rdma_cm_id** listener,
                                     void* context) {
  struct madmux_rdma_transfer transfer;
  struct rdma_cm_id* id;
  memset(&transfer, 0, sizeof transfer);
  transfer.fd = fd;
  if (rdma_create_id(channel, &id, context, RDMA_PS_TCP) != 0) return -1;
  if (madmux_rdma_call(id, MADMUX_RDMA_IMPORT, &transfer) != 0) {
    const int cause = errno;
    rdma_destroy_id(id);
    errno = cause;
    return -1;
  }
  /* librdmacm gives each request its listener's. */
  id->ps = (enum rdma_port_space)transfer.port_space;
  id->qp_type = (enum ibv_qp_type)transfer.qp_type;
  id->route.addr.src_sin6 = transfer.local;
  *listener = id;
  return 0;
}

#endif /* MADMUX_RDMACM_H */
