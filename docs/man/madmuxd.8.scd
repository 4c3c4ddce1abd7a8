madmuxd(8) "madmux"

# NAME

madmuxd, rdmacm-mux - share the RDMA connection manager among guests and programs

# SYNOPSIS

*madmuxd* *-d* _device_ [*-p* _port_] [*-s* _prefix_] [_option_...]

*madmuxd* *--kernel-cm* [_option_...]

*madmuxd* *--config* _file_ [_option_...]

*madmuxd* *--check-config* [_file_]

# DESCRIPTION

Linux lets one agent on each port receive the connection manager (CM) class of
management datagrams (MADs). *madmuxd* is that agent, and shares it among QEMU
guests with a pvrdma device and programs that use libmadmux. The kernel's own
CM, ib_cm, cannot use a device that *madmuxd* holds: NFS over RDMA, NVMe-oF, iSER
and SRP do not work there, and librdmacm programs need *madmux-run*(1). Programs
alone need no such device; see *--kernel-cm*.

The daemon stays in the foreground. It saves its clients' GIDs and connections
as they change, so neither stopping it nor killing it ends a connection. The one
exception is under SYSTEMD.

It is also installed as *rdmacm-mux*, and takes that program's *-d*, *-p* and
*-s*. One daemon may serve many ports, or each port may have a daemon.

# OPTIONS

An option overrides the same setting in the config file.

*-d*, *--device* _device_[:_port_]
	Serve this port. May be repeated. The device may be a pattern, as under
	*ports* in *madmuxd.json*(5).

*-p*, *--port* _port_
	The port of each *-d* that names none. The default is 1, and 0 lets
	libibumad choose.

*--all-devices*
	Serve every port, also those that appear later.

*--kernel-cm*
	On every device that the daemon does not hold, make programs' connections
	through the kernel's CM, beside its other users. Without *-d* it holds none.
	Guests still need one that it holds. It needs Linux 5.14, and rdma_ucm.

*--wait*
	Stay even if no port can be opened at the start. A port that cannot be
	opened is named in the log once and tried every second.

*-s*, *--socket-prefix* _prefix_
	Guests connect to _prefix_-_device_-_port_. The default is
	/var/run/rdmacm-mux.

*--socket-group* _group_
	Give the guests' and programs' sockets to this group, with mode 0660.

*--socket-mode* _mode_
	The octal mode of those sockets. Without a group the default is 0600.

*--config* _file_
	Read settings from _file_, and again on *madmuxctl reload*. No file is read without
	this option. See *madmuxd.json*(5).

*--check-config* [_file_]
	Check _file_, or that of *--config*, or the installed one; print the
	settings that follow from it and the names that match no device here, and
	exit. It opens no device and no socket.

*--runtime-dir* _directory_
	Where to keep the operator's socket, the programs' socket and the saved
	state. The default is $MADMUX_RUNTIME_DIR, or /run/madmux.

*--instance* _name_
	The name of this daemon's files in the runtime directory. The default is
	the _device_-_port_ of the first *-d*, with \_ for a pattern's signs, or "all" with
	*--all-devices*, or else the config file's name without its extension, or else
	"kernel-cm". Saved state is found by this name.

*--manage-addresses* _prefix_[,_prefix_...]
	Add each guest's addresses to the port's network interface, or to the one
	above it that has their subnet, and remove them when the guest has gone.
	Guests may then register only addresses in these
	prefixes that the host does not have already. It needs CAP_NET_ADMIN.

*--return-timeout* _seconds_
	How long guests have to connect again after a restart before their
	connections are closed. A hand-off whose socket was lost lasts as long. The
	default is 30.

*--simulate*
	Make up the named ports. Clients reach each other, and nothing needs
	hardware or root. A request for an address that no client has gets REJ 8;
	for a peer that stays silent, use *--wire*.

*--wire* _prefix_
	Simulate, and connect each port to the socket _prefix_-_device_-_port_,
	where *madmux-sim*(1) plays the rest of the fabric.

*-h*, *--help*
	Print the options.

*--version*
	Print the version.

# SIGNALS

SIGHUP
	Read the config file again. No client is dropped. If the file has a
	mistake, it is logged and the old settings stay in force. *madmuxctl reload*
	does the same, and prints the outcome.

SIGTERM, SIGINT
	Exit, leaving the saved state for the next start.

# SYSTEMD

madmuxd.service runs the daemon as the user madmux, on the installed config
file. Its one capability is CAP_NET_BIND_SERVICE, for programs' low ports in the
kernel's CM. Members of the group madmux-clients may connect.

systemd keeps the daemon's ports and its clients' sockets across *systemctl
restart* and across a crash, so neither QEMU nor a program connects again.
*systemctl stop* frees the ports and closes the guests' sockets. Then, and
wherever there is no descriptor store, a process named madmux-keeper keeps the
programs' sockets and the connections that go through the kernel's CM, until
those programs have ended. For that, a unit of your own needs
KillMode=process. Under systemd, SIGINT announces a restart and leaves no keeper,
so give such a unit RestartKillSignal=SIGINT, and let SIGTERM stop it.

A daemon that hangs is restarted after 30 seconds. If the
config file has a mistake at such a restart, the daemon logs it and goes on
with the last good settings.

Enabling the service also enables madmuxd-before-ib-cm.service, which holds
back rdma-core's loading of ib_cm until the daemon has taken its ports. ib_cm
then serves the other devices.

madmuxd.socket (for programs) and madmuxd@_device_-_port_.socket (for guests)
are optional, and start the daemon on the first connection. The unit then
decides the socket's owner and mode, and the config file does not.

To manage addresses, grant CAP_NET_ADMIN with the drop-in that is installed
for it:

```
mkdir -p /etc/systemd/system/madmuxd.service.d
cp /usr/share/madmux/manage-addresses.conf \\
    /etc/systemd/system/madmuxd.service.d/
systemctl daemon-reload
systemctl restart madmuxd
```

# DIAGNOSTICS

The log is standard error, with priorities if that is the journal. A healthy
daemon logs its start, its ports, reloads and its stop.

QEMU ignores error codes, so each refusal is logged with its reason and remedy,
and counted in *madmuxctl stats*. Repeats for one client and reason make a line
every ten seconds.

A socket file that is deleted is made again within a second.

# EXIT STATUS

0
	Stopped by a signal, or the config file is valid.

1
	It could not start.

2
	A mistake in the options.

78
	The config file is unreadable or has a mistake.

# FILES

/etc/madmux/madmuxd.json
	The service's settings; under /usr/local if built with that prefix.

/var/run/rdmacm-mux-_device_-_port_
	The guests' socket. Under systemd, a link into /run/madmux.

/run/madmux/_instance_.cm
	The programs' socket.

/run/madmux/_instance_.ctl
	The operator's socket.

/run/madmux/_instance_.state
	GIDs and connections, for the next start.

/run/madmux/_instance_.addresses
	The addresses that the daemon has added to the host.

/run/madmux/_instance_.keep
	The socket of madmux-keeper.

/run/madmux/last-good.json
	Under systemd, a copy of the config file as it was last accepted.

/usr/share/madmux/dracut.conf, initramfs-tools-hook and no-ib-cm.conf
	Keep ib_cm from taking ports first, once copied to where each one says.

# SEE ALSO

*madmuxd.json*(5), *madmuxctl*(1), *madmux-sim*(1), *madmux-run*(1), *rdma*(8)
