madmux-sim-app(1)

# NAME

madmux-sim-app - play the application on a CM that madmux-sim tests

# SYNOPSIS

*madmux-sim-app* _address_ _port_ [_control-address_]

# DESCRIPTION

*madmux-sim-app* makes the librdmacm calls that a script of *madmux-sim*(1) asks
for, on _address_, and reports the events. It creates no queue pairs. A script's
IDs are destroyed when the script ends.

It takes its orders on TCP port _port_ of _control-address_, or else of
_address_, and prints "listening" once it does. It obeys anybody who can reach
that port, so run it on a test network only. With a _control-address_, give
*madmux-sim* *-D control=*_control-address_.

To test the CM of *madmuxd*(8), start it under *madmux-run*(1).

# OPTIONS

*-h*, *--help*, *-V*, *--version*
	Show a summary, or the version.

# EXIT STATUS

It runs until a signal ends it. The status is 1 if it cannot listen or reach the
RDMA CM, and 2 for a wrong number of arguments.

# SEE ALSO

*madmux-sim*(1), *madmux-run*(1), *rdma_cm*(7)
