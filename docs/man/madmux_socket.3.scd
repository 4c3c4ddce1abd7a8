madmux_socket(3) "madmux"

# NAME

madmux_socket - RDMA connections as sockets, which can move between processes

# SYNOPSIS

```
#include <madmux/socket.h>

int madmux_socket_proxy(void);
int madmux_socket_listen(int proxy, const struct sockaddr *address,
        const struct madmux_socket_options *options);
int madmux_socket_next(int from, struct madmux_private_data *data);
int madmux_socket_accept(int request, const void *data, size_t length);
int madmux_socket_reject(int request, const void *data, size_t length);
int madmux_socket_connect(int proxy, const struct sockaddr *source,
        const struct sockaddr *destination,
        const struct madmux_socket_options *options,
        const void *data, size_t length, struct madmux_private_data *answer);
int madmux_socket_start_connect(int proxy, const struct sockaddr *source,
        const struct sockaddr *destination,
        const struct madmux_socket_options *options,
        const void *data, size_t length);

int madmux_socket_query(int socket, struct madmux_socket_info *info);
int madmux_socket_error(int socket);
const char *madmux_socket_strerror(int error);

ssize_t madmux_socket_send(int socket, const void *data, size_t length,
        const struct madmux_message *details, int flags);
ssize_t madmux_socket_recv(int socket, void *data, size_t length,
        struct madmux_message *details, int flags);

int madmux_socket_register(int socket, size_t size,
        struct madmux_region *region, int flags);
void madmux_region_free(struct madmux_region *region);
int madmux_socket_read(int socket, const struct madmux_region *region,
        const struct madmux_transfer *transfer, int flags);
int madmux_socket_write(int socket, const struct madmux_region *region,
        const struct madmux_transfer *transfer, int flags);
int madmux_socket_offer(int socket, const struct madmux_region *region,
        uint64_t offset, uint32_t length, unsigned access,
        uint64_t tag, int flags);
int madmux_socket_withdraw(int socket, const struct madmux_region *region,
        uint32_t key, uint64_t tag, int flags);
int madmux_region_wait(const struct madmux_region *region,
        struct madmux_completion *completion, int flags);
```

Link with *pkg-config --libs libmadmux*. The header describes each struct.
_<madmux/socket.hpp>_ has the C++ owners *madmux::Socket* and *madmux::Region*,
which throw *std::system_error*.

# DESCRIPTION

*madmux-proxy*(8) owns the QP, and the caller holds a SOCK_SEQPACKET Unix socket
on which one datagram is one RDMA SEND. *send*(2), *recv*(2), *poll*(2),
*fork*(2), *execve*(2) and SCM_RIGHTS work as on any socket, and whoever holds
the descriptor owns the connection. The last *close*(2), or *shutdown*(2) for
writing, delivers what was sent and disconnects.

New descriptors are blocking and close-on-exec. The library keeps no state, so
any thread or process may make any call.

## The proxy

*madmux_socket_proxy* starts a proxy with the caller's user, limits and
environment. The caller gets one SIGCHLD, and is left with no child. If
*MADMUX_PROXY* is set, it connects to the socket at that path instead. Give the
result as _proxy_, or give MADMUX_OWN_PROXY to have one for that call alone.
Closing it ends no listener or connection.

## Listening and connecting

*madmux_socket_listen* listens in the TCP port space, on every HCA if _address_ is
a wildcard. Port 0 picks a free one. Each connection gets the limits in
_options_. The listener is readable while a request waits.

*madmux_socket_next* takes a request, and waits unless _from_ has O_NONBLOCK.
A request can be queried and passed on. *madmux_socket_accept* makes that same
descriptor a connection, with its receives posted. It waits for the proxy, not
for the peer; sends are held until the handshake is complete. A request is
rejected by *madmux_socket_reject*, by its last close, and by an accept that fails.

*madmux_socket_connect* waits until the connection is established.
*madmux_socket_start_connect* gives a descriptor that becomes readable with the
outcome, which *madmux_socket_next* takes from it.

On InfiniBand and RoCE, private data is at most 56 bytes in a request, 196 in an
accept and 148 in a reject.

## State

*madmux_socket_query* gives the addresses and limits, also after the end.
*madmux_socket_error* gives 0 while the socket lasts and after a disconnect, and
otherwise the errno value with which it has ended. Neither waits.

## Messages

*madmux_socket_send* is *send*(2), with immediate data or a key to invalidate.
It refuses a message that is too long, where *send*(2) would end the connection.

*madmux_socket_recv* is *recv*(2), and fills in _details_. After the last message
it gives 0 with MADMUX_END for a disconnect, and fails for an error. A length of
0 without that flag is an empty message, or with MADMUX_WRITTEN a WRITE with
immediate data.

## Regions

*madmux_socket_register* allocates memory that is shared with the proxy, and
registered for that one connection. It waits behind earlier sends, unless _flags_
has MSG_DONTWAIT; then the outcome is the region's first completion, and using a
region that has failed ends the connection. A child of *fork*(2) shares the
region, which lasts until both have freed it.

*madmux_socket_read*, *madmux_socket_write*, *madmux_socket_offer* and
*madmux_socket_withdraw* queue a command as *send*(2) would with _flags_. Each
leads to a completion with its _tag_. *madmux_region_wait* takes the next one, and
_region->fd_ is readable while there is one. Transfers complete in order, and
whatever is sent after one reaches the peer after it. Leave a transfer's memory
alone until its completion.

A transfer that fails ends the connection. When the connection has ended,
*madmux_region_wait* gives EPIPE after the last completion: the commands that got
none have failed.

iWARP answers a READ by writing, so there a peer that knows a region's key can
write to all of it.

An offer's completion has the address and key to send to the peer. The peer can
use them until the withdrawal completes, or the region is freed.

# RETURN VALUE

On failure a call gives -1 and sets _errno_. *madmux_socket_strerror* gives that
value's cause and remedy.

# ERRORS

*ENOPKG*, *ENOEXEC*, *ESRCH*
	The proxy is not installed, did not start, or is not at *MADMUX_PROXY*.

*ENODEV*, *EADDRNOTAVAIL*
	No RDMA device has the address, or there is no CM.

*ENOMEM*
	The proxy has reached its RLIMIT_MEMLOCK.

*EDQUOT*
	The connection has all the regions, offers or registered memory that it may.

*ECONNREFUSED*
	The peer has rejected the request, or nothing listens there.

*ECONNABORTED*
	The request was withdrawn or rejected before it was accepted.

*EMSGSIZE*
	A message is longer than _message_bytes_.

*EFAULT*
	A range is outside its region.

*EOPNOTSUPP*
	Immediate data on iWARP, or a READ from a peer that allows none.

*EREMOTEIO*
	The peer has refused a message, a READ or a WRITE.

*ETIMEDOUT*
	The peer does not answer.

*EIO*
	The QP has failed, as when an iWARP peer exceeds its credits.

*ENOBUFS*
	More than MADMUX_COMPLETIONS_MAX completions were left uncollected.

*EOWNERDEAD*
	The proxy has died.

*EPIPE*
	The connection has ended, and *madmux_socket_error* says why.

# SEE ALSO

*madmux-proxy*(8), *madmux_rdma_export*(3), *libmadmux*(3), *unix*(7), and
_sockets.md_ in madmux's documentation
