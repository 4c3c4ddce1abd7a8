madmux-proxy(8) "madmux"

# NAME

madmux-proxy - own the QPs behind RDMA sockets

# SYNOPSIS

*systemctl start madmux-proxy@*_USER_*.socket*

# DESCRIPTION

A QP cannot move between processes. So *madmux-proxy* owns the QPs of a server
that uses *madmux_socket*(3), and the server's processes hold sockets, which can
move. It uses the kernel's CM, or *madmuxd*(8) where that holds a device, as a
program under *madmux-run*(1) does.

libmadmux starts a proxy by itself. That one has the server's user, limits and
control group, and ends when the last descriptor that leads to it is closed.

*systemctl restart* kills a service's whole control group. For connections to
outlive that, start *madmux-proxy@*_USER_*.socket*, and give the server
*MADMUX_PROXY=/run/madmux-proxy/*_USER_. That proxy runs as _USER_, and only
_USER_ and root can reach it. It may lock 1 GiB; change *LimitMEMLOCK=* with
*systemctl edit madmux-proxy@*_USER_*.service*.

When a proxy ends, by any signal, so do all its connections and listeners. An
upgrade does not restart it.

It reports errors to the holder of the socket that they concern. It logs to
syslog only that it is rejecting requests for lack of descriptors or threads.

# OPTIONS

It takes a SOCK_SEQPACKET socket as descriptor 3: a connected one from libmadmux,
or a listening one from systemd.

*--detach*
	Fork into a session of its own, and close all other descriptors.

# ENVIRONMENT

*MADMUX_RUNTIME_DIR*, *MADMUX_DEVICE*, *MADMUX_INSTANCE* and
*MADMUX_THROUGH_DAEMON* choose the daemon, as in *madmux-run*(1).

# EXIT STATUS

0 after its last descriptor, 1 if it could not start, and 2 for wrong usage.

# SEE ALSO

*madmux_socket*(3), *madmux-run*(1), *madmuxctl*(1)
