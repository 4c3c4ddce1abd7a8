madmuxd.json(5) "madmux"

# NAME

madmuxd.json - settings of the RDMA connection manager multiplexer

# SYNOPSIS

/etc/madmux/madmuxd.json

# DESCRIPTION

The file is one JSON object in UTF-8, of 1 MiB at most. It may have // and
/\* \*/ comments, a byte order mark and any kind of line ending. Every key is
optional, but either the file or the command line must name a port, or turn on
*all_devices* or *kernel_cm*.

An unknown key, a repeated key or a bad value is an error that names the file,
the line, the column and the likely intent. *madmuxd --check-config* _file_
shows it without starting anything.

Users and groups are names or numbers. Names are looked up when the file is
read. A prefix is an IPv4 or IPv6 network, such as "192.0.2.0/24", or one
address.

# KEYS

*ports*
	A list of "_device_" or "_device_:_port_". The port defaults to 1.
	"_device_-_port_", as *madmuxctl* shows ports, is taken too. The device may be
	a shell pattern, such as "mlx5\_\*", which also takes devices that appear
	later; "mlx5\_\*:2" takes their second ports. An entry that matches nothing is
	no error, and is named in the log and by *madmuxctl doctor*.

*all_devices*
	If true, serve every port, also those that appear later. It excludes
	*ports*.

*kernel_cm*
	If true, serve programs on all other devices through the kernel's CM, as
	*--kernel-cm* does. No port need be named then. A change takes a restart.

*simulate*
	If true, make up the ports.

*runtime_dir*
	The runtime directory. The default is /run/madmux.

*manage_addresses*
	A list of prefixes; see *--manage-addresses* in *madmuxd*(8). An entry
	may also be {"prefix": _prefix_, "netdev": _name_}, to choose where its
	addresses go. The longest such prefix counts, and may be given once for each
	port.

*simulated_sysfs*
	With *simulate*, a directory laid out as /sys, from which the ports take
	their GID tables and RoCE defaults.

*return_timeout_seconds*
	How long guests have to connect again after a restart. The default is 30.

*sockets*, *limits*, *policy*, *roce*
	See below.

# SOCKETS

*prefix*
	Guests connect to _prefix_-_device_-_port_. The default is
	/var/run/rdmacm-mux.

*guests*, *programs*, *control*
	Who may open the guests' sockets, the programs' socket and the operator's.
	Each is an object with *group* and *mode*. Whoever can open the operator's
	socket can see and end every connection; the policy does not apply to it.

*group*
	The socket's group. Unless it is root, the daemon's user must be a member.

*mode*
	Octal, in quotes. The default is "0600", or "0660" with a group.

# LIMITS

*clients*
	Sockets of guests and programs. The default is 16384. The limit on open
	files may allow fewer.

*gids_per_client*
	The default is 256. With *manage_addresses* it is 16 at most.

*connections_per_client*
	The default is 65536.

*connections*
	Of all clients together. The default is 1048576.

*queued_mads*
	For each client, in each direction. The default is 16384.

# POLICY

*policy* is a list of rules. The first rule that names a client's user, or one
of its groups, applies to it; a client that no rule fits is refused. Without
the key, whoever can open a socket is admitted, but each user other than root and
the daemon's own gets at most seven eighths of what the others leave of
*clients*, of *connections* and of the daemon's descriptors. The user and groups are those
that the process had when it connected. Root is no exception.

*users*, *groups*
	Lists of whom the rule fits. Supplementary groups count. A rule with neither
	key fits everybody.

*gid_prefixes*
	The prefixes in which the client may register GIDs. A guest needs its
	link-local address too, so include "fe80::/64". The default is any, except
	that only root and the daemon's own user may register an address that the host
	sends from. On each netdev those are the addresses from DHCP or
	autoconfiguration, and the oldest of each subnet or, if there is no subnet,
	the oldest of all. IPv6 addresses with *preferred_lft 0* do not count. A prefix
	that holds such an address grants it, unless the daemon manages addresses.

*max_clients*
	Sockets that each user may have open. 0 shuts the user out.

*max_connections*
	Connections that each user may have, over all its sockets. Those that are
	still closing count, so connecting again gains nothing.

# ROCE

*roce* is a list of rules, of which the first that names a port applies to it.
They hold what programs get if they choose nothing. While the directory
/sys/kernel/config/rdma_cm/_device_ exists, its *default_roce_tos* and
*default_roce_mode* count instead.

*ports*
	As at the top level. A rule without it fits every port.

*default_tos*
	The traffic class, from 0 to 255: four times the DSCP, plus the ECN bits.
	The default is 0.

*default_version*
	The RoCE version, 1 or 2, on a port that has both. The default is 2. It
	counts only on a port that the daemon holds; the kernel's CM goes by its
	_default_roce_mode_.

# RELOADING

On *madmuxctl reload* or SIGHUP the daemon reads the file again and drops nobody.
A client that the new limits or policy would refuse keeps what it has and gets
no more; if the policy shuts its user out, the reason is *user_forbidden*. A GID
that it has stays usable even outside the new prefixes, until *madmuxctl kick*.
A port that is no longer listed is served until its last client has left.

Only a restart changes *kernel_cm*, *simulate*, *runtime_dir* and the sockets'
*prefix*.
*madmuxctl config* prints the settings that are in force.

# EXAMPLE

```
{
  "ports": ["mlx5_0", "mlx5_1:2"],
  "sockets": {
    "prefix": "/run/madmux/rdmacm-mux",
    "guests": {"group": "madmux-clients"}
  },
  "limits": {"connections_per_client": 10000},
  "policy": [
    {"users": ["root"]},
    // Everybody else who can open the socket.
    {
      "gid_prefixes": ["192.0.2.128/25", "fe80::/64"],
      "max_clients": 64,
      "max_connections": 100000
    }
  ]
}
```

# SEE ALSO

*madmuxd*(8), *madmuxctl*(1)
