libmadmux(3) "madmux"

# NAME

libmadmux - RDMA connections through madmuxd

# SYNOPSIS

```
#include <madmux/madmux.h>
#include <madmux/verbs.h>   /* inline helpers; link libibverbs too */
#include <madmux/madmux.hpp> /* C++ owners of contexts and IDs */

cc prog.c $(pkg-config --cflags --libs libmadmux libibverbs)
```

# DESCRIPTION

*madmuxd*(8) runs the connection manager (CM), and this library is its client.
The caller creates its own libibverbs QPs. On a port that the daemon does not
hold, *madmuxd --kernel-cm* uses the kernel's CM; kernel-cm.md lists what differs
there, and on iWARP.

Unless stated otherwise, a call returns 0 or one of the negative ERRORS. It
waits for the daemon and not for the peer. One that has timed out may still be
carried out, and cause its events. The library starts no thread, prints nothing, never aborts and never
raises SIGPIPE. Any thread may use a context until it is closed. A context's
calls are carried out in order, so one that waits for the kernel's CM, as a bind
can, holds up those of other threads. With MADMUX_NONBLOCK no call waits; see WITHOUT WAITING.

Numbers are in host order, except inside a sockaddr, a GID or a MAD. Clear each
structure before filling it. The header describes every field.

Below, _ctx_ is a *madmux_context \** and _id_ is a *madmux_id*. An ID is never
0, is never reused, and stays the same across hand-offs and daemon restarts.

# CONTEXTS

*madmux_open*(const struct madmux_options \*_options_, madmux_context \*\*_ctx_)
	Links to a daemon, or fails at once if none runs. _options_ may be NULL.
	Its _runtime_dir_, _instance_ and _device_ override the ENVIRONMENT. Its
	_timeout_ms_ (default 30000) is how long a call waits for a daemon that is
	stalled or restarting. Its _flags_ are 0 or MADMUX_NONBLOCK.

void *madmux_close*(_ctx_)
	Ends every ID of the context, as the death of its process does, and frees
	it. Without MADMUX_NONBLOCK, it waits until its ports are free, unless no
	daemon runs or _timeout_ms_ passes. In the child of a *fork*(2) it only
	frees the inherited copy.

int *madmux_fd*(_ctx_)
	Returns a descriptor to poll, the same for the life of the context. It is
	readable while an event waits, and now and then without one.
	Call *madmux_get_event* whenever it is. Do not read or close it.

*madmux_get_port*(_ctx_, unsigned _index_, struct madmux_port \*_port_)
	Describes one of the daemon's ports. Count up from 0 until
	MADMUX_E_NO_DEVICE. Ports keep their index. _by_kernel_ marks one that the
	kernel's CM serves, and _iwarp_ an iWARP port.

*madmux_get_gid*(_ctx_, unsigned _port_index_, unsigned _index_, struct madmux_gid_entry \*_entry_)
	Gives one of a port's GIDs. Count up from 0 until MADMUX_E_NO_ADDRESS.

# IDS

*madmux_create*(_ctx_, enum madmux_port_space _space_, enum madmux_qp_type _type_, uint64_t _user_data_, madmux_id \*_id_)
	_space_ is MADMUX_PS_TCP, MADMUX_PS_UDP, MADMUX_PS_IB, MADMUX_PS_IPOIB, or
	MADMUX_PS_SERVICE for a plain 64-bit service ID, whose addresses are GIDs.
	MADMUX_QP_DEFAULT means UD in the UDP and IPoIB spaces, and else RC. A UD
	ID connects and accepts by SIDR. _user_data_ comes back in events.
	It waits only near a quota. If others have used that up meanwhile, the ID's
	next call gives MADMUX_E_LIMIT.

*madmux_destroy*(_ctx_, _id_)
	Frees an ID in any state, with its waiting events. The daemon tells the
	peer. A listener takes its unread requests with it, and a session its
	channels.

*madmux_set_option*(_ctx_, _id_, enum madmux_option _option_, uint64_t _value_)
	See OPTIONS.

*madmux_query*(_ctx_, _id_, struct madmux_info \*_info_)
	Gives the ID's kind, state, port, addresses and path, and what its peer
	sent.

*madmux_bind*(_ctx_, _id_, const struct madmux_bind_params \*_params_)
	Takes a port or service ID. A wildcard _local_ covers every port of the
	daemon, later ones too, and port 0 picks a free one. _remote_, if not NULL,
	is the only peer that a listener takes. A port below 1024 needs a context
	that was opened as root or with CAP_NET_BIND_SERVICE. In a daemon without
	*--kernel-cm*, net.ipv4.ip_unprivileged_port_start sets that number.
	Binds of different users may not overlap. Among one user's, a request goes
	to the most specific: remote and local, remote, local, one family's
	wildcard, the wildcard.

*madmux_listen*(_ctx_, _id_, unsigned _backlog_)
	_backlog_ (0 means 1024, and the most is 16384) bounds the requests whose
	event is unread. Further ones are dropped, so that their senders retry.

*madmux_resolve*(_ctx_, _id_, const struct madmux_resolve_params \*_params_)
	Chooses the device, port, source address and path to _destination_, and
	a source port, which IDs share only once all are in use. It has no event, and sends
	nothing but, on InfiniBand, a question to the subnet administrator. _source_,
	_device_ and _port_num_ narrow the choice. On InfiniBand, _path_ takes the
	place of that question; it is required without the module rdma_ucm, and for
	an IP address on a port without IPoIB.

# CONNECTIONS

*madmux_connect*(_ctx_, _id_, const struct madmux_conn_params \*_params_)
	Sends a REQ or SIDR_REQ from a resolved ID.

*madmux_accept*(_ctx_, _id_, const struct madmux_conn_params \*_params_)
	Answers a request with a REP or SIDR_REP. Ready the QP first.

*madmux_reject*(_ctx_, _id_, const struct madmux_reject_params \*_params_)
	Refuses a request or a response. With NULL, the reason is 28, or the SIDR
	status 2.

*madmux_establish*(_ctx_, _id_)
	After a response, once the QP is ready: sends the RTU. After accept: says
	that data has arrived, so that the RTU need not be waited for.

*madmux_disconnect*(_ctx_, _id_)
	Sends a DREQ. It is harmless on a connection that is closing or closed.
	The caller moves its QP to the error state.

Private data has no length on the wire, so the receiver gets the whole area.
Its size in bytes is:

[[ *Message*
:] *IP spaces*
:] *MADMUX_PS_SERVICE*
|  REQ
:  56
:  92
|  REP
:  196
:  196
|  REJ (and 72 of reject information)
:  148
:  148
|  SIDR_REQ
:  180
:  216
|  SIDR_REP
:  136
:  136

# QP ATTRIBUTES

*madmux_get_qp_attr*(_ctx_, _id_, enum madmux_qp_state _state_, struct madmux_qp_attr \*_attr_)
	Gives the attributes for MADMUX_QPS_INIT once the ID is tied to a port, and
	for MADMUX_QPS_RTR and MADMUX_QPS_RTS once the peer's request or response
	has come. Ask for INIT again then: only then are the access flags known.

These are in _<madmux/verbs.h>_:

*madmux_modify_qp*(_ctx_, _id_, struct ibv_qp \*_qp_, enum madmux_qp_state _state_)
	Applies one state's attributes. If libibverbs refuses, the error is
	MADMUX_E_SYSTEM.

*madmux_ready_qp*(_ctx_, _id_, struct ibv_qp \*_qp_)
	Applies INIT, RTR and RTS. Once a connect or accept has named a QP, any
	other gives MADMUX_E_INVALID.

int *madmux_to_ibv_qp_attr*(_from_, _to_), void *madmux_to_ibv_ah_attr*(_from_, _to_)
	Convert to libibverbs' structures. The first returns the mask for
	*ibv_modify_qp*(3).

# EVENTS

*madmux_get_event*(_ctx_, struct madmux_event \*_event_, int _timeout_ms_)
	Takes the next event. A timeout of 0 never waits, not even for a stopped
	daemon, and -1 waits without limit.
	No event is lost, however late it is read, except that a raw
	endpoint's MADs do not outlive the daemon. Each ID that ends gets
	exactly one with _is_final_ set, and must then be destroyed.

const char \**madmux_event_name*(int _type_)
	Returns a static string, such as "established".

The types are MADMUX_EVENT\_ followed by:

*REQUEST*
	_id_ is new, and came to _listener_ on _device_ and _port_num_. _conn_ is
	the peer's, with the read depths swapped to this end's view.

*RESPONSE*
	The REP came, with _conn_. Ready the QP, then establish; or reject.

*ESTABLISHED*
	The connection is up.

*REJECTED*
	_status_ is the REJ's reason or the SIDR status. _info_ has the reject
	information, and _conn_ the private data.

*UNREACHABLE*
	The peer did not answer, or gave up waiting. With _status_ ENOBUFS, an
	accepted request found its context at a limit. With EPERM, which only a port
	of the kernel's CM gives, the QP is another user's.

*DISCONNECTED*
	By either end. _status_ is ETIMEDOUT if our DREQ had no answer.

*TIMEWAIT_EXIT*
	The QP number may be used again. Only with MADMUX_OPT_TIMEWAIT_EVENT.

*SIDR_RESPONSE*
	_conn_ has the QP number, Q_Key and private data, and _ah_attr_ the way.

*CLOSED*
	This end finished the ID: by reject, by a SIDR accept, or to undo a
	session.

*ADDRESS_GONE*, *DEVICE_GONE*
	The ID's local address has been off its port for 30 seconds, or its port left
	the daemon.

*ADDRESS_CHANGED*
	With KEEP_ADDRESS: the bond that has the ID's address has another MAC now.
	The ID goes on.

*SESSION_RESPONSE*, *SESSION_UP*, *SESSION_FAILED*
	See SESSIONS.

*MAD*
	_datagram_ came for a raw endpoint.

*RESULT*
	A call that returned MADMUX_PENDING has ended.

# WITHOUT WAITING

In a context opened with MADMUX_NONBLOCK, a call that needs the daemon's answer
returns MADMUX_PENDING (1), and exactly one RESULT event follows, with the
call's _id_ and that ID's _user_data_. The call has copied its arguments, and
writes to none of them. Calls are carried out in order, so the next need not
wait for a result. They outlast a restart of the daemon, and never time out.

struct madmux_result *madmux_result_of*(const struct madmux_event \*_event_)
	Gives the _call_ (MADMUX_CALL\_ and the function's name), and the _error_
	that it would have returned. An import, a raw endpoint and a session's
	channel come in _new_id_. An export comes in _fd_, which the caller closes.

*madmux_open* and *madmux_adopt* set _ctx_ also when they are pending. They do
not compare daemons: if several run, _instance_ must name one.

*madmux_create* and *madmux_destroy* are never pending, and no event or result
follows for a destroyed ID. After *madmux_session_connect*,
*madmux_session_channel* gives the channels.

*madmux_query* and *madmux_get_qp_attr* are not pending right after REQUEST,
RESPONSE, or the result of *madmux_resolve* or *madmux_bind*. When they,
*madmux_get_port*, *madmux_get_gid* or *madmux_session_channel* are, repeat the
call after its result, before the next *madmux_get_event*.

MADMUX_E_AGAIN says that 16384 calls are under way, or from *madmux_create*,
that the opening is. While events are waiting, calls are gathered, and leave
when the last event is taken. *madmux_close* may drop calls that have no result
yet. The C++ owners are for contexts that wait.

# HAND-OFF

*madmux_export*(_ctx_, _id_, int \*_fd_)
	Turns a request, a connection, a listener or a session into a close-on-exec
	descriptor, to pass on by *fork*(2) or SCM_RIGHTS. The context stops owning
	the ID. Unread and later events travel with it, and a waiting peer gets an
	MRA. If every copy is closed before an import, the ID is destroyed. The call
	needs two free descriptors, and without them leaves the ID where it is.

	Before accept everything moves. After accept only CM control moves: a QP
	stays with the process that created it, and dies with it.

*madmux_import*(_ctx_, int _fd_, madmux_id \*_id_)
	Makes _ctx_ the owner. Only the first import succeeds. The caller still
	closes _fd_.

*madmux_adopt*(const struct madmux_options \*_options_, int _fd_, madmux_context \*\*_ctx_, madmux_id \*_id_)
	Opens a context on the daemon that _fd_ came from, and imports into it. If
	the daemon's socket is not where the giver saw it, as in a container, it is
	looked for in MADMUX_RUNTIME_DIR. A process that cannot open that socket at
	all is admitted by _fd_ alone, and can then create no ID.

# SESSIONS

*madmux_session_connect*(_ctx_, madmux_id _session_, const struct madmux_conn_params \*_params_, unsigned _count_, madmux_id \*_channels_)
	Makes a resolved ID a session, or adds to one that is up. It connects
	_count_ channels (MADMUX_MAX_CHANNELS, 1024, at most) from the session's
	device, port and address. _params_ and _channels_ have _count_ elements.

	SESSION_RESPONSE comes when all have been accepted. Ready their QPs and
	establish the session, which then gets SESSION_UP. If one fails first, all
	of this call's channels are undone and get CLOSED. The session gets
	SESSION_FAILED, with _channel_, _channel_index_, _cause_ and _status_; that
	is final unless it has other channels.

	Disconnect or destroy a channel to remove it. Disconnect, export or destroy
	the session to act on all. It gets DISCONNECTED after its last channel.

*madmux_session_channel*(_ctx_, madmux_id _session_, unsigned _index_, madmux_id \*_channel_)
	Lists the channels, oldest first. Count up from 0 until
	MADMUX_E_UNKNOWN_ID.

# MULTICAST

*madmux_join*(_ctx_, _id_, const struct sockaddr \*_address_, unsigned _flags_, struct madmux_group \*_group_)
	Joins an IPv4 or IPv6 group, for a UD ID that is resolved or bound
	to an address. There is no event. _group_ gets what a QP needs to send; to
	receive, attach the QP to its _ah_attr.dgid_ and _dlid_. On RoCE the membership
	takes one descriptor of the process, unless _flags_ is MADMUX_JOIN_SEND_ONLY.
	On InfiniBand the call waits for the subnet administrator, and gives
	MADMUX_E_NO_ROUTE if that refuses or is silent, or if the ID has no IPoIB
	address. It can be pending twice: after each result without an error,
	repeat it as you would *madmux_query*.

*madmux_leave*(_ctx_, _id_, const struct sockaddr \*_address_)
	Leaves the group, also after a join that was pending or timed out. So
	does destroying or exporting the ID. MADMUX_E_NO_ADDRESS says that there
	is nothing to leave, as after a join that was pending only as
	MADMUX_CALL_QUERY.

# RAW MODE

*madmux_raw_create*(_ctx_, const char \*_device_, unsigned _port_num_, uint64_t _user_data_, madmux_id \*_id_)
	Makes an endpoint for a caller that has its own CM. NULL and 0 mean the
	daemon's first port.

*madmux_raw_register*(_ctx_, _id_, const struct madmux_gid \*_gid_), *madmux_raw_unregister*(_ctx_, _id_, _gid_)
	Take and give up a GID, under the same rules as a guest.

*madmux_raw_send*(_ctx_, _id_, const struct madmux_datagram \*_datagram_)
	Sends a CM MAD from a registered GID. A REQ or SIDR_REQ goes to
	_destination_; the rest follow their connection.

# OPTIONS

A request inherits its listener's options but TOS and ACK_TIMEOUT, which the
peer has chosen. A channel inherits its session's. Their names are MADMUX_OPT\_ followed by:

*USER_DATA*
	Replaces the ID's user data, in waiting events too.

*REUSEADDR* (0 or 1, before bind)
	One user's IDs may share a port while none listens.

*EXCLUSIVE* (0 or 1, before bind)
	As in Linux, a wildcard and a narrower bind conflict.

*AFONLY* (0 or 1, before listen)
	The IPv6 wildcard does not cover IPv4.

*TOS* (0 to 255)
	The traffic class, from which the SL follows. The default is the port's.

*ACK_TIMEOUT* (0 to 31)
	The QP's timeout, 4.096 us x 2^value. The default comes from the path.

*CM_TIMEOUT* (8 to 24, before connect)
	A fixed wait for each CM reply, likewise. By default the first repeats
	follow the peer's round trip, and all waits add up to what 20 gives.

*CM_RETRIES* (0 to 15, before connect; default 15)
	How often an unanswered message is repeated.

*TIMEWAIT_EVENT* (0 or 1)
	Report TIMEWAIT_EXIT, which is then the final event.

*MANUAL_DREP* (0 or 1)
	As in Linux, a peer's DREQ is answered only by disconnect or destroy.

*KEEP_ADDRESS* (0 or 1)
	As in Linux, the ID outlasts any absence of its address.

# ERRORS

*madmux_strerror*(_error_) gives the cause and the remedy as a static string,
and *madmux_errno*(_error_) the nearest positive errno value. The names are
MADMUX_E\_ followed by:

[[ INVALID
:< A bad argument
|  NO_DAEMON
:  No daemon is running, or it has not answered in time. *madmux_strerror* says which.
|  VERSION
:  The daemon is of another release than the library; *madmux_version*() gives the library's release
|  AMBIGUOUS
:  Several daemons are running, and none was chosen
|  DENIED
:  By the socket's mode or by policy, or a privileged port, or a new ID in a context that only a hand-off admitted. *madmux_strerror* names the cause of the calling thread's last denial.
|  LIMIT
:  A quota or limit of the daemon is used up
|  AGAIN
:  No event came in time
|  INTERRUPTED
:  A signal handler ran during the wait for an event
|  UNKNOWN_ID
:  This context does not own that ID
|  STATE
:  The call does not fit the ID's state
|  IN_USE
:  The port, service ID or GID is taken
|  NO_ADDRESS
:  No port of the daemon has that local address
|  NO_ROUTE
:  The host has no route to that destination
|  NO_DEVICE
:  The daemon serves no such port, or none on the route
|  NEED_PATH
:  InfiniBand needs rdma_ucm, and IPoIB for an IP address; or supply the path
|  TOO_LONG
:  More private data or reject information than the message holds
|  FORKED
:  The context belongs to the parent process
|  TAKEN
:  The hand-off was already imported, or has expired
|  WRONG_DAEMON
:  The hand-off comes from another daemon than this context's
|  LOST
:  The daemon has forgotten this context, or its service was stopped; close it and open another
|  SYSTEM
:  A system call or an allocation failed; errno says why
|  PROTOCOL
:  The daemon's reply made no sense
|  FAMILY
:  An address is neither AF_INET nor AF_INET6, or the two differ
|  REFUSED
:  The router dropped the MAD; *madmuxctl stats* counts the reason
|  ALREADY
:  The connection is already established
|  WILDCARD
:  With MADMUX_OPT_EXCLUSIVE: the port is taken, and one of the binds is a wildcard
|  NAMESPACE
:  The address is in another network namespace than the daemon's

# ENVIRONMENT

With neither an instance nor a device, exactly one daemon must be running.

*MADMUX_RUNTIME_DIR*
	Where the daemons' sockets are. The default is /run/madmux.

*MADMUX_INSTANCE*
	Use the daemon whose socket there is _instance_.cm.

*MADMUX_DEVICE*
	Use the daemon that holds this device.

# SEE ALSO

*madmuxd*(8), *madmuxctl*(1), *madmux-run*(1), *madmux_rdma_export*(3), *madmux_socket*(3),
*ibv_modify_qp*(3), *rdma_cm*(7)

The guide is docs/library.md in the source, and client/examples has complete
programs.
