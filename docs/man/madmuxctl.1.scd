madmuxctl(1) "madmux"

# NAME

madmuxctl - show and manage the madmuxd daemons of a host

# SYNOPSIS

*madmuxctl* [_option_...] _command_ [_operand_...]

# DESCRIPTION

*madmuxctl* asks every daemon in the runtime directory, and shows their answers
together. It needs access to their operator's sockets, which by default only
the daemon's user and root have. *listeners*, *connections* and *doctor* also ask
the kernel; see THE KERNEL'S OTHER USERS. Options may stand before or after the command.

A listing is read in small steps while the daemon goes on routing, so it is not
a snapshot: what exists throughout is listed once, and what comes or goes
meanwhile may be left out. In tables, *-* is a value that is not known or does
not apply. In all output, control characters and bytes that are not UTF-8 are
written as \\xNN.

# TABLES

On a terminal a table shows the columns that there is room for, the ID and the
owners first, and any column that it takes to tell two rows apart. A long name or list of addresses goes on in the next line, and a
word that has to be broken ends in a backslash. No cell is cut. A pipe or a file gets every column, one heading, and one line for each row.
A table is printed 10,000 rows at a time, so its columns may widen on the way. IPv4
addresses are shown without *::ffff:*. *madmuxctl help* _command_ lists the
columns. Scripts should name theirs with *--output*, or use *--json*.

# IDS

An ID is _daemon_/_rest_; with one daemon, _rest_ is enough. Each kind has a
form of its own, and a command refuses those of another kind.

[[ *Example*
:< *Names*
|  mlx5_0-1/7
:  a client
|  mlx5_0-1/7.0badcafe
:  a connection, and never a later one
|  mlx5_0-1/l7
:  a listener
|  mlx5_0-1/s7
:  a session
|  mlx5_0/k7
:  an ID of the kernel's CM on that device, which is no daemon's

# COMMANDS

*status*
	One line for each daemon. SAVED is *NO* while a restart may lose its
	connections; *doctor* says why.

*top*
	Shows each daemon's rates and its clients, the busiest first, until *q* is
	pressed. Only guests have rates of their own. The first frame has averages
	since the start. In a pipe the frames follow each other.

*ports*
	Each port, its guests' socket, and why it is not open. The states are
	*active*, *down* (the link) and *closed* (the daemon is not its CM agent,
	though it should be). BACKEND, here and below, says whose CM serves programs:
	*madmux*, *kernel*, or for a listener *both*. The kernel's tells no comm IDs.

*clients*
	Guests and programs, with their GIDs. NAME is the VM's *-name*, or else the
	process's command. The states are *connected* and *away* (not back since
	the daemon's restart). CONNECTIONS counts the client's rows in *connections*.

*connections*
	One row for each client's end of a connection or SIDR exchange, so two rows
	where both ends are clients. CLIENT-ID is the comm ID as the client knows
	it, and WIRE-ID as its peer does; they differ if the client's was taken.
	FOR is the time in the state. The states are *req_sent*, *req_received*,
	*rep_sent*, *rep_received*, *established*, *closing*, *sidr_sent* and
	*sidr_received*.

*listeners*
	Who listens on which port, the addresses that a listener is narrowed to, and
	how much of its backlog is in use. LOCAL-GID is *0.0.0.0* or *::* for every
	address of one family, and *\** for both.

*sessions*
	Programs' sessions, and how many of their channels are established. The
	states are *connecting*, *established*, *closing* and *closed*.

*refusals*
	Connections that failed (see FAILURES), refused registrations, dropped MADs
	and requests that nobody listens for. The latest come first, with a row for
	each pair of addresses and reason. A daemon keeps the latest 512 rows, and
	none over a restart. *--pid* and *--name* also find the failures of a process
	that has ended.

*stats*
	MADs by kind, and drops, refusals and failures by reason, since the daemon
	started. The tables leave out the reasons that have not occurred.

*metrics*
	The same for Prometheus; see METRICS.

*trace*
	Prints each MAD, decoded, with what became of it: *delivered* to a client,
	*transmitted* to the fabric, *answered* by the daemon, or *dropped*, and
	why. It also shows each GID whose registration is *refused*.
	A MAD that is queued and then lost appears twice. It runs until SIGINT
	or SIGTERM, and then prints what the daemons had seen until then.

	Through the kernel's CM the daemon sees no MADs. There *trace* prints each
	call that it makes (*called*, and again if it has *failed*) and each event
	(*reported*), by librdmacm's names. *id=* is the same for all steps of one ID.

	A daemon keeps up to 4,096 MADs for a reader. Beyond that, the reader is
	told how many it has missed. A daemon serves four traces or captures at a
	time.

*capture* _file_
	Writes the MADs that *trace* would show to a pcap file, or with *-* to
	standard output. That includes those between guests, which no network
	sees. Each is wrapped as RoCE v2, also on InfiniBand, so that Wireshark
	decodes it. The GIDs and the MAD are real; the other headers are made up,
	and the ICRC is zero. A new file has mode 0600, as it holds private data.
	If no daemon holds a port, it fails at once and names what to use instead.

*disconnect* _id_...
	Ends connections, tells both ends, and prints what it has ended.

*kick* [_id_|_name_|_address_]...
	Closes clients' sockets, frees their GIDs, ends their connections, and
	prints whom it has kicked. In place of operands it takes *--name*, *--pid* or
	*--gid*. What fits several clients of one process, as a VM with two devices
	has, kicks them all; what fits those of several processes kicks none. It
	does not keep them from connecting again; the policy in *madmuxd.json*(5)
	does.

*config*
	Prints the settings that are in force as a config file, with the defaults
	and the daemon's options worked in. On standard error it says how the
	daemon's own file differs by now.

*reload*
	Has each daemon read its config file again, as SIGHUP does. It prints each
	change, what only a restart can change, and what the daemon's options
	override. If the file has a mistake, it names that and fails, and nothing
	changes.

*help* [_command_]
	Lists the commands, or one command's options, states and columns.

*doctor* [_name_|_address_]
	Checks the host and the daemons, also when none is running; see DOCTOR. An
	operand stands for *--name* or *--gid*.

# OPTIONS

*--runtime-dir* _dir_
	The default is $MADMUX_RUNTIME_DIR, or else /run/madmux.

*--daemon* _name_
	Ask only this daemon.

*--timeout* _seconds_
	Give up on a daemon that is silent for so long. The default is 30.

*--json*
	Print an array with one object for each row; see JSON. *trace* prints one
	object on each line, with no array.

*--count* _n_
	End *trace* or *capture* after _n_ MADs, or *top* after _n_ frames.

*--interval* _seconds_
	Between the frames of *top*. The default is 2.

*--config* _file_
	The config file that *doctor* reads while no daemon answers. The default is
	the installed one.

*-o*, *--output* [+]_column_[,_column_...]
	Show these columns, even if they do not fit. With *+*, show the others too,
	as far as there is room.

*-n*, *--noheadings*
	Leave out the heading.

*-x*, *--sort* _column_, *--reverse*
	Sort by this column, also with *--json*. It holds all rows in memory.

*-h*, *--help*, *--version*
	Print that and exit. After a command, *--help* names the options it takes.

A row must pass every filter that is given. *help* says which a command takes.
The daemon applies them, except *--pid*, so a few rows out of many come quickly.

*--port* _device_[:_port_]
	Also as _device_-_port_. One that no daemon has is an error.

*--gid* _address_[/_length_]
	A GID, an IP address or a prefix, at either end.

*--name* _name_
	What the NAME column shows, or a shell pattern for it.

*--pid* _pid_
	The creator or an owner.

*--service* _service_
	An IP port in any port space (7471), or in one (tcp:7471, udp:7471), or a
	service ID (0x1061d2f).

*--state* _state_
	One of the command's states.

# FAILURES

A daemon records each connection of a client that fails, outgoing or incoming, on
either back end. The row has both addresses, the service, the process that
opened the client's socket, and one of these reasons. MEANING adds the REJ's
reason or the errno.

[[ *Reason*
:< *Means*
|  peer_not_listening
:  REJ 8 or SIDR status 1: nothing listens on that port
|  peer_rejected
:  REJ 28 or SIDR status 2: the peer's program refused, or ended without answering
|  peer_cm_rejected
:  Any other rejection, such as 3 (no resources) or 10 (stale connection)
|  peer_gave_up
:  REJ 4: the peer stopped waiting
|  peer_silent
:  No answer came in time. Through the kernel's CM, libmadmux also gets this where ARP has no answer.
|  no_path
:  The peer or its router does not answer ARP or neighbour discovery
|  client_rejected
:  The client refused the peer. A guest does so with REJ 8 where nothing listens.
|  client_gave_up
:  The client destroyed the ID, ended or fell silent during the handshake
|  disconnect_unanswered
:  No DREP came
|  other_error
:  Another errno

Each is counted. All but the two *client_* reasons are logged, at most every 10
seconds for one peer, service and reason.

No daemon sees the failures of the kernel's other users, nor a request that the
kernel's CM rejects because nobody listens. For those, *doctor* has only the
kernel's counters.

# CREATOR AND OWNERS

The *creator* is the process that made the ID or, for a guest, connected the
socket. It never changes. The daemon records its start time too, so a later
process with that pid is not taken for it: the table says _pid_*(exited)*, and
*--pid* does not match the later process.

The *owners* are the processes that hold the client's end of the socket now.
They differ from the creator after *fork*(2), descriptor passing, a hand-off or
the creator's exit. *madmuxctl* finds them in /proc, with the kernel's
unix_diag. A *?* marks a list that may be incomplete, and a note on standard
error says why: other users' processes and other network namespaces are open
only to root, and a descriptor that is being passed belongs to no process.

The owners of an RDMA socket (*madmux_socket*(3)) are the processes that hold that
socket, and the row has the name and user of the first. Its creator is
*madmux-proxy*, which *--json* also gives as proxy_pid. On a daemon's rows,
*--name* still matches the proxy's name.

# THE KERNEL'S OTHER USERS

NFS, NVMe-oF and librdmacm programs use the kernel's CM without a daemon.
*listeners* and *connections* list their IDs too, through RDMA netlink, after
the daemons' rows. That needs no privilege and no daemon; without one, the exit
status is still 3. The rows are left out with *--daemon*, and if every daemon
simulates its ports.

A module is shown as [_module_]. For a program the kernel records only the thread
that created the ID, or its listener, and forgets it when that thread ends. The
owners are found from this evidence:

- The process that made the ID's QP is an owner. So is each process that shares
  all of its event channels, which *kcmp*(2) shows.
- Without a QP, the same holds for the creator, if it still has a channel.
- The kernel does not say which channel has an ID. A process that shares only
  some of those channels, or may have imported the ID under *madmux-run*(1), is a
  _possible_ owner. If the creator has gone, any process with a channel is.

Possible owners are in brackets: *7,(8,9)?*. More than 16 are left out. *--pid*
matches them too. An ID without a QP stays with its creator's row while it is
between export and import, or if the program has moved it to another process
with *rdma_migrate_id*(3).

[[ *State*
:< *Means*
|  listening, bound
:  In *listeners*. The kernel does not list an ID that is bound to a wildcard until it listens.
|  resolving
:  The address or route is being resolved, or has been. A request that *madmux-run*(1) is handing off has a spare ID in this state too, which sends nothing.
|  connecting
:  There is no QP yet, or it is not in RTS.
|  established
:  The QP is in RTS. At a server that is so from the accept on.
|  closing
:  The ID is disconnected, or its QP is in the error state.
|  unknown
:  The QP that the ID names does not exist, or several IDs name it.

The kernel does not say which end is the server. That is the local end if a
listener has its port, and otherwise the end whose port is outside
ip_local_port_range. If neither decides it, ROLE is empty and SERVICE shows both
ports, as _local_|_remote_.

# JSON

Every object but *doctor*'s has *daemon*. A value that is not known or does not
apply is null. 64-bit IDs are strings of hex digits.

*status*
	pid, pid_namespace, version, uptime_seconds, simulated, ports, ports_active,
	clients, guests, connections, queued_mads, clients_limit, connections_limit,
	state_saved, state_problem, state_failures, state_bytes, short_of_memory,
	kernel_cm, kernel_cm_problem

*ports*
	port, device, number, state, problem, simulated, backend, iwarp, link_layer, node_guid, lid,
	netdev, socket, guests, queued_mads, default_tos, default_roce_version,
	gid_table_full, and gids: objects with index, gid, roce_version, netdev,
	foreign (the netdev is in another network namespace) and service_levels (for
	TOS 0, 8, 16 and 24)

*clients*, *connections*, *listeners* and *sessions*
	id, client, client_kind (guest, program or raw), uid, name (the VM's),
	command, creator_pid, creator_start_ticks (as in /proc/_pid_/stat),
	creator_running, owner_pids (null if none can be seen), owners_note (null if
	owner_pids is complete), and the following:

*clients*
	port, state, age_seconds, gids, connections, for a program ids (its listeners
	and unconnected IDs too), and for a guest mads_sent, mads_received and
	queued_mads

*connections*
	port, state, state_seconds, retries, role (active or passive), local_gid,
	remote_gid, remote_lid, remote_is_client, client_comm_id, wire_comm_id,
	remote_client_comm_id (the peer's ID as this client knows it),
	remote_wire_comm_id, local_qpn, remote_qpn, service, service_id,
	service_port, session, backend, orphan (the daemon is ending it in the client's place)

*listeners*
	service, service_id, service_port, local_gid, remote_gid, family (ipv4 or
	ipv6; null for both), backend, state, backlog, pending

Rows of the kernel's other users
	daemon, client and client_kind are null. They also have kernel_state (as
	*rdma resource* has it), module and possible_owner_pids; a listener has
	devices, and a connection local_ip_port and remote_ip_port.

*sessions*
	port, state, local_gid, remote_gid, service, service_id, service_port,
	backend, channels, established

*refusals*
	port, age_seconds, count, fate, kind, source_gid, destination_gid, service,
	service_id, client, backend, reason (null where the table has *nobody_listens*), why. A failure
	has the fate *failed*, and role, status, pid and command. A refused GID has
	was_on_port: whether the port had it at the first refusal.

*config*, *reload*
	file, settings (as in the config file), mistake, and lists of text: changes,
	need_restart, overridden and unmatched

*stats*
	By kind: from_clients, from_fabric, generated, delivered, transmitted and
	answered. By reason: dropped, refused, failed and meanings. handshake_seconds has
	count, sum and buckets: objects with le and count.

*trace*
	time_us (since 1970), port, backend, origin (client, fabric, daemon or kernel), sender,
	source_gid, destination_gid, kind, text, fate, receiver, reason, why, and
	mad in hex. For a gap: missed.

*doctor*
	level, check, text, fix

# METRICS

Each name starts with *madmux_*, and each sample has the label *daemon*.

Gauges
	uptime_seconds, clients, clients_limit, guests, connections,
	connections_limit, queued_mads, state_saved, state_bytes, short_of_memory, and
	build_info with the label *version*

Counter
	state_failures_total

Gauges by *port*
	port_up, port_guests, port_queued_mads

Counters by *kind*
	mads_from_clients_total, mads_from_fabric_total, mads_generated_total,
	mads_delivered_total, mads_transmitted_total, mads_answered_total

Counters by *reason*
	mads_dropped_total, refusals_total, connection_failures_total

Histogram
	handshake_seconds

*handshake_seconds* runs from the first REQ to the RTU, at each client's end,
in buckets from 100 µs to 60 s. The daemon serves no HTTP; write the output to
a file for node_exporter's textfile collector.

# DOCTOR

Each finding is *ok*, a *note*, a *warning* or a *problem*. One that is not ok
comes with the command that mends the fault or, where there is none, shows more.
*doctor* runs none of them. If all daemons simulate, the host is not checked.

It checks the ports that the daemons serve or, while none runs, that the config
file names. The others count as left to the kernel's CM. Without a daemon or a
file, it checks every port that ib_cm does not hold, or else that of *--port*.

With *--gid* it speaks of that address: who owns it, whether the host has it and
on which netdev, what was last refused or dropped for it, and what listens on
it. Other clients' faults are left out. *--name* and *--pid* do so for each
address that a VM has or was refused. *--service* asks whether anything listens on
that IP port. With an address, *--port* _number_ does the same. *doctor* cannot
see the listeners inside a guest.

[[ *Check*
:< *Finds*
|  ib_umad
:  the module is not loaded
|  devices
:  there is no RDMA device, or not that of *--port*
|  port_state
:  the link is not active
|  umad_access
:  the umad device is missing, or closed to its user
|  cm_class
:  ib_cm or another process holds the port's CM class
|  initramfs, ib_cm_order
:  how ib_cm came first, and what keeps it off
|  kernel_cm
:  what does not work on a held port, or why the daemon cannot use the kernel's CM
|  backend
:  which port can serve guests, and which only programs
|  kernel_users
:  who uses the kernel's CM without a daemon
|  config
:  the file has a mistake, or an edit is not in force
|  port_names
:  a name or pattern matches no device
|  gid_table
:  a port's GID table is full
|  roce_version
:  a port has RoCE v1 and v2, and what guests' peers must set
|  namespace
:  a container has an address on the port
|  guest_gid
:  a guest's GID, or that of *--gid*, is not on the port
|  daemon
:  none is running, or one is stopped or does not answer
|  port_open
:  a daemon cannot open a port
|  guest_socket
:  the socket is gone, or admits only its owner
|  control_socket
:  every user may use the operator's socket
|  saved_state
:  the state is not being saved, or cannot be compacted
|  memory
:  a daemon refuses new work for lack of memory
|  client_away
:  a client is not back since a restart
|  client_stopped
:  a client's process is stopped by a signal
|  client
:  nobody fits *--name* or *--pid*
|  limits
:  a daemon, a user or a client has all the clients, sockets or connections it may
|  failures
:  connections that failed in the last 10 minutes
|  peer_silent
:  a peer has left a handshake or a disconnect unfinished for 5 seconds
|  cm_counters
:  the kernel's CM has received duplicates or sent retries, which it counts when an exchange ends
|  refused_address
:  an address that a guest was refused has since been added to a netdev, as libvirt does
|  registration
:  a client was refused an address
|  listener
:  nothing listens for a service, a backlog is full, or a listener of the kernel's CM is on a held device
|  address_owner, address_on_host
:  whose the address of *--gid* is, and where
|  refusals
:  drops and refusals, other than late duplicates

The umad device's user is *madmux* if that account exists, or else the caller.

# EXIT STATUS

*0*
	Success. For *doctor*, there is no problem.

*1*
	A failure, or *doctor* found a problem. If one of several daemons fails,
	the others' rows are still printed.

*2*
	A mistake on the command line.

*3*
	No daemon is running.

# FILES

/run/madmux/_daemon_.ctl
	The operator's socket. It takes one line of JSON, such as
	{"version":1,"command":"status"}, and answers with a line for each row and
	then {"end":true}, or with {"error":_text_}. Scripts should use *--json*:
	this protocol may change between releases.

# EXAMPLES

Why does the guest at 192.0.2.10 not connect?

```
madmuxctl doctor --gid 192.0.2.10
madmuxctl trace --gid 192.0.2.10
```

Does anything listen on port 7471 of the host's 192.0.2.1?

```
madmuxctl doctor --gid 192.0.2.1 --service 7471
```

Which clients have the most connections, and whom is the VM web connected to?

```
madmuxctl clients --sort connections --reverse
madmuxctl connections --name web -n -o remote-gid,service
```

End every connection of process 4711:

```
madmuxctl connections --pid 4711 --json | jq -r '.[].id' |
    xargs -r madmuxctl disconnect
```

Watch in Wireshark:

```
madmuxctl capture - | wireshark -k -i -
```

# SEE ALSO

*madmuxd*(8), *madmuxd.json*(5)
