madmux-run(1)

# NAME

madmux-run - run a librdmacm program through madmuxd

# SYNOPSIS

*madmux-run* [*--runtime-dir* _dir_] [*-d* _device_] [*--instance* _name_] _program_ [_argument_...]

# DESCRIPTION

*madmux-run* executes _program_ with a library preloaded that serves
/dev/infiniband/rdma_cm from *madmuxd*(8). The program and librdmacm are
unchanged. On a device that the daemon holds, it needs no rdma_ucm. Processes that the program
starts inherit the library.

Each process that uses the CM is one client of the daemon. Its connections show
in *madmuxctl connections* and obey the policy and limits of *madmuxd.json*(5).

# OPTIONS

*--runtime-dir* _dir_
	The daemon's runtime directory. The default is /run/madmux.

*-d*, *--device* _device_
	Of several daemons, use the one that holds _device_.

*--instance* _name_
	Of several daemons, use the one whose socket is _dir_/_name_.cm.

*-h*, *--help*, *--version*
	Print the usage or the version.

# ENVIRONMENT

*MADMUX_RUNTIME_DIR*, *MADMUX_DEVICE*, *MADMUX_INSTANCE*
	The defaults of the three options, which set them for the program.

*LD_PRELOAD*
	The library is added at the end.

# EXIT STATUS

*125*
	The usage is wrong, the daemon is not running or refuses this user, or the
	library is missing.

*126*
	_program_ cannot be executed.

*127*
	_program_ was not found.

Any other status is the program's.

# LIMITS

The IPoIB port space and address resolution on InfiniBand ports that the daemon
holds fail with EOPNOTSUPP, and AF_IB addresses with EINVAL. A device that the
daemon does not hold gives ENODEV, unless it has *--kernel-cm*.

The dynamic loader ignores the library for a program that is static, set-user-ID
or has file capabilities. Such a program reaches for the kernel's CM, unless it is
linked with *pkg-config --libs madmux-rdmacm*.

Kernel users of the CM, such as NFS, NVMe-oF and ib_srp, need a device that the
daemon does not hold.

# EXAMPLE

```
madmux-run rping -c -a 192.0.2.2 -C 10 -V
```

# SEE ALSO

*madmuxd*(8), *madmuxctl*(1), *madmux_rdma_export*(3), *rdma_cm*(7)
