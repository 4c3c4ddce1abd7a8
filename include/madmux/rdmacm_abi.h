/* How <madmux/rdmacm.h> reaches the preload: through rdma_set_option(), at a level that Linux does not have.
 */
#ifndef MADMUX_RDMACM_ABI_H
#define MADMUX_RDMACM_ABI_H

#include <netinet/in.h>
#include <stdint.h>

#define MADMUX_RDMA_OPTION_LEVEL 0x6d6d7578
enum { MADMUX_RDMA_EXPORT = 1, MADMUX_RDMA_IMPORT = 2 };

/* The option's value. An export fills in `fd`, and an import the rest. An export may be given the ID's
 * `port_space` and `qp_type`. */
struct madmux_rdma_transfer {
  int32_t fd;
  uint16_t port_space, qp_type;
  struct sockaddr_in6 local; /* or a sockaddr_in */
  uint32_t reserved[7];
};

#endif /* MADMUX_RDMACM_ABI_H */
