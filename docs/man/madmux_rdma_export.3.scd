madmux_rdma_export(3) "madmux"

# NAME

madmux_rdma_export, madmux_rdma_import - hand a librdmacm request or listener to another process

# SYNOPSIS

```
#include <madmux/rdmacm.h>

int madmux_rdma_export(struct rdma_cm_id *id);
int madmux_rdma_import(struct rdma_event_channel *channel, int fd,
                       struct rdma_cm_id **listener, void *context);
```

Both are inline. Run the program under *madmux-run*(1), or link it with
*pkg-config --libs madmux-rdmacm*, which also works for a set-user-ID program.
They need no daemon: on the kernel's CM the library moves the ID itself.

# DESCRIPTION

*madmux_rdma_export* turns _id_ into a close-on-exec descriptor, to pass on by
*fork*(2), *execve*(2) or SCM_RIGHTS. _id_ is a request that has not been
answered, or a listener, whose unread requests go along. Requests that come before
the import wait, up to the listener's backlog. The caller then
acknowledges its events and destroys _id_ as usual, and the peer does not notice.

*madmux_rdma_import* takes what _fd_ holds into _channel_, and sets _\*listener_
to a new ID with that _context_. The caller still closes _fd_.

- For a listener, _\*listener_ is that listener. If it is bound to an address,
  it has its _verbs_.
- A request comes as RDMA_CM_EVENT_CONNECT_REQUEST, with its private data, and
  with _\*listener_ as its _listen_id_. Create the QP and call *rdma_accept*(3).
  _\*listener_ gets no other event; destroy it after that one.

The receiver needs no access to the daemon's socket, but the daemon's policy, if
it has one, must admit its user.
If every copy is closed before an
import, or the receiver ends before it accepts, the peer is rejected. A restart
of *madmuxd*(8) changes nothing.

As in Linux, a child of *fork*(2) can take any ID of an event channel that it
inherits. If you do not trust a worker, close those channels in it, or have it
call *execve*(2), before it handles any input.

A connection cannot be handed over, because its QP cannot.

## A worker that does not call exec

librdmacm would give its IDs the parent's verbs context, on which a child cannot
send. So in a forked process that has imported, _\*listener_ and each ID that gets
RDMA_CM_EVENT_CONNECT_REQUEST or RDMA_CM_EVENT_ADDR_RESOLVED have a _verbs_ and a
_pd_ that this process has opened. Make the channel after *fork*(2) and
*setuid*(2), and every verbs object from the ID's _verbs_. This needs librdmacm as
a shared library.

## On the kernel's CM

Exporting opens /dev/infiniband/rdma_cm once more, so the giver must still be able
to. The receiver needs only its channel and its verbs device: it may be another
user, and have another root directory or network namespace. The ID stays in the
giver's network namespace. An imported listener takes one descriptor until it is
destroyed or exported.

# RETURN VALUE

*madmux_rdma_export* returns the descriptor, and *madmux_rdma_import* 0. On
failure both return -1 and set errno.

# ERRORS

*EOPNOTSUPP*
	The program runs without *madmux-run*(1), and is not linked with madmux-rdmacm.

*EINVAL*
	_id_ is neither an unanswered request nor a listener, or _fd_ holds neither.

*EXDEV*
	One of the two programs goes through the daemon and the other does not, or
	they use different daemons. _fd_ stays as it was. Start both alike; see
	*--through-daemon* in *madmux-run*(1).

*EACCES*
	The daemon's policy does not admit the receiver's user.

*EBADF*
	_fd_ is not open.

*ESTALE*
	Another process has imported it, or the peer has given up.

*ENOBUFS*
	A quota of the receiver is used up.

*EMFILE*
	The process has no descriptor left. The ID stays as it was.

*ENODEV*
	The daemon has not answered for 30 seconds.

# EXAMPLE

```
/* the listener, at RDMA_CM_EVENT_CONNECT_REQUEST */
int fd = madmux_rdma_export(id);
rdma_destroy_id(id);
if (fork() == 0) {
	dup2(fd, 0);
	setuid(user);
	execl(worker, worker, NULL);
}
close(fd);

/* the worker */
channel = rdma_create_event_channel();
madmux_rdma_import(channel, 0, &listener, NULL);
rdma_get_cm_event(channel, &event);
/* create the QP, and accept */
```

client/examples/rdmacm-server.c in the source is a complete server.

# SEE ALSO

*madmux-run*(1), *libmadmux*(3), *rdma_cm*(7)
