/* RDMA connections as sockets. See madmux_socket(3).
 *
 * A proxy process owns the QP, and the caller holds a SOCK_SEQPACKET Unix socket on which one datagram is one
 * RDMA SEND. So send(), recv(), poll(), fork(), exec() and SCM_RIGHTS work as on any socket, and whoever
 * holds the descriptor owns the connection. No daemon is needed.
 *
 *   listening:   madmux_socket_listen, madmux_socket_next, madmux_socket_accept, send and recv, close
 *   connecting:  madmux_socket_connect, send and recv, close
 *
 * A call that fails gives -1 and sets errno, which madmux_socket_strerror() explains. New descriptors are
 * blocking and close-on-exec. The library keeps no state and starts no thread. Set reserved fields to zero.
 */
#ifndef MADMUX_SOCKET_H
#define MADMUX_SOCKET_H

#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The cause and the remedy, as a static string. */
const char* madmux_socket_strerror(int error);

/* ---- The proxy ---- */

/* Starts a proxy, or connects to the one at the socket $MADMUX_PROXY. Whoever holds the result can listen and
 * connect with the proxy's rights. A proxy that was started here ends when the last descriptor that leads to
 * it is closed. */
int madmux_socket_proxy(void);

/* In the place of `proxy`: call madmux_socket_proxy() for this one listener or connection. */
#define MADMUX_OWN_PROXY (-1)

/* ---- Listening and connecting ---- */

#define MADMUX_MESSAGE_BYTES_MAX 131072
#define MADMUX_RECEIVES_MAX 4096

/* The limits of a connection, or of each that a listener takes. Zero or NULL chooses the default. */
struct madmux_socket_options {
  uint32_t message_bytes; /* the longest message, in either direction; default 4096 */
  uint16_t receives;      /* posted receives: the credits that the peer can be given; default 64 */
  uint16_t region_mib;    /* the sum of its regions and offers, in MiB; default 64 */
  uint32_t backlog;       /* of a listener, as for rdma_listen(); default 1024 */
  uint32_t reserved[5];
};

/* InfiniBand and RoCE pad private data with zeros. */
struct madmux_private_data {
  uint8_t length;
  uint8_t bytes[255];
};

/* Gives a listener, which is readable while a request waits. A wildcard address covers every HCA. */
int madmux_socket_listen(int proxy, const struct sockaddr* address,
                         const struct madmux_socket_options* options);

/* Takes a listener's next request, and gives its descriptor. It waits unless `from` has O_NONBLOCK. `data`
 * may be NULL. Closing the request rejects it. */
int madmux_socket_next(int from, struct madmux_private_data* data);

/* Makes `request` a connection. It waits for the proxy, and never for the peer. */
int madmux_socket_accept(int request, const void* data, size_t length);
int madmux_socket_reject(int request, const void* data, size_t length);

/* Gives an established connection. `source` and `answer` may be NULL. `answer` gets the peer's private data,
 * also after ECONNREFUSED. */
int madmux_socket_connect(int proxy, const struct sockaddr* source, const struct sockaddr* destination,
                          const struct madmux_socket_options* options, const void* data, size_t length,
                          struct madmux_private_data* answer);

/* The same without waiting. When the result is readable, madmux_socket_next() takes the connection or the
 * error from it. Close it then, or earlier to give up. */
int madmux_socket_start_connect(int proxy, const struct sockaddr* source, const struct sockaddr* destination,
                                const struct madmux_socket_options* options, const void* data, size_t length);

/* ---- What any holder can ask. Neither call needs the proxy. ---- */

union madmux_socket_address {
  struct sockaddr any;
  struct sockaddr_in v4; /* also for an IPv4 peer of an IPv6 listener */
  struct sockaddr_in6 v6;
};

struct madmux_socket_info {
  union madmux_socket_address local, peer; /* a listener's peer is AF_UNSPEC */
  uint32_t message_bytes;
  uint16_t receives, region_mib;
  uint8_t initiator_depth;     /* READs on the wire at once; more wait their turn. 0: the peer allows none. */
  uint8_t responder_resources; /* the same for the peer's READs */
  uint8_t iwarp;               /* there is no immediate data, and a message beyond the credits is fatal */
  uint8_t listener;
  pid_t proxy_pid;
  uint32_t reserved[6];
};

int madmux_socket_query(int socket, struct madmux_socket_info* info);

/* Why the connection or listener has ended, as an errno value. 0 if it has not, or if it was disconnected. */
int madmux_socket_error(int socket);

/* ---- Messages with more than their bytes ---- */

#define MADMUX_IMMEDIATE 0x01U  /* `value` is immediate data, in host order */
#define MADMUX_INVALIDATE 0x02U /* `value` is a key that the message invalidates at its receiver */
/* Only from madmux_socket_recv(): */
#define MADMUX_WRITTEN 0x04U   /* no message, but a WRITE of `written` bytes with immediate data */
#define MADMUX_END 0x08U       /* no message, but the end of the connection */
#define MADMUX_TRUNCATED 0x10U /* the buffer was too short */
#define MADMUX_DETAILS_LOST                                                       \
  0x20U /* the caller had no free descriptor, so `value` and its flag are missing \
         */

struct madmux_message {
  uint32_t flags;
  uint32_t value;
  uint32_t written;
  uint32_t reserved;
};

/* As send() and recv(), whose `flags` they take. `details` may be NULL. Where recv() gives 0, this tells an
 * empty message from a disconnect (MADMUX_END), and both from an error, with which it fails. */
ssize_t madmux_socket_send(int socket, const void* data, size_t length, const struct madmux_message* details,
                           int flags);
ssize_t madmux_socket_recv(int socket, void* data, size_t length, struct madmux_message* details, int flags);

/* ---- READ and WRITE ---- */

#define MADMUX_REGIONS_MAX 64       /* of a connection */
#define MADMUX_OFFERS_MAX 1024      /* of a connection */
#define MADMUX_BUFFERS_MAX 64       /* in one transfer */
#define MADMUX_COMPLETIONS_MAX 4096 /* that a connection may leave uncollected */

/* Memory that is registered with one connection. It stays with its process when the connection is passed on.
 */
struct madmux_region {
  void* data;
  size_t size;
  int fd; /* readable while a completion waits */
};

/* Memory at the other end, or offered to it. */
struct madmux_buffer {
  uint64_t address;
  uint32_t key;
  uint32_t length;
};

struct madmux_transfer {
  uint64_t tag;                        /* comes back in the completion */
  uint64_t offset;                     /* in the region, where the buffers' bytes lie end to end */
  const struct madmux_buffer* buffers; /* the peer's; none may be empty */
  uint32_t count;
  uint32_t flags; /* 0, or for a WRITE MADMUX_IMMEDIATE */
  uint32_t immediate;
  uint32_t reserved;
};

struct madmux_completion {
  uint64_t tag;
  int32_t error; /* 0 or an errno value */
  uint32_t reserved;
  struct madmux_buffer offer; /* from madmux_socket_offer(), for the peer */
};

#define MADMUX_PEER_READS 0x1U
#define MADMUX_PEER_WRITES 0x2U

/* Allocates zeroed memory and has the proxy register it. With MSG_DONTWAIT in `flags`, the outcome is the
 * region's first completion, with the tag 0. */
int madmux_socket_register(int socket, size_t size, struct madmux_region* region, int flags);
/* Unmaps it, and withdraws its offers. Transfers that are under way still finish. */
void madmux_region_free(struct madmux_region* region);

/* Each of these four queues a command behind what has been sent, as send() would with `flags`, and leads to
 * one completion. Whatever is sent after a transfer reaches the peer after it. A transfer that fails ends the
 * connection. */
int madmux_socket_read(int socket, const struct madmux_region* region, const struct madmux_transfer* transfer,
                       int flags);
int madmux_socket_write(int socket, const struct madmux_region* region,
                        const struct madmux_transfer* transfer, int flags);
/* Lets the peer reach a part of the region. `access` has MADMUX_PEER_READS, MADMUX_PEER_WRITES or both. */
int madmux_socket_offer(int socket, const struct madmux_region* region, uint64_t offset, uint32_t length,
                        unsigned access, uint64_t tag, int flags);
int madmux_socket_withdraw(int socket, const struct madmux_region* region, uint32_t key, uint64_t tag,
                           int flags);

/* Takes the region's next completion. `flags` is 0 or MSG_DONTWAIT. EPIPE says that the connection has ended:
 * commands without a completion have failed, and nothing touches the memory any more. */
int madmux_region_wait(const struct madmux_region* region, struct madmux_completion* completion, int flags);

#ifdef __cplusplus
}
#endif

#endif /* MADMUX_SOCKET_H */
