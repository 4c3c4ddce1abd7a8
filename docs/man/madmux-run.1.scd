madmux-run(1)

# NAME

madmux-run - run a librdmacm program with hand-off, or through madmuxd

# SYNOPSIS

*madmux-run* [*--through-daemon*] [*--runtime-dir* _dir_] [*-d* _device_] [*--instance* _name_] _program_ [_argument_...]

# DESCRIPTION

*madmux-run* executes _program_ with a library preloaded that adds
*madmux_rdma_export*(3) to librdmacm. The program and librdmacm are unchanged.
Processes that the program starts inherit the library.

*Where no daemon is set to hold a device,* the program uses the kernel's CM
itself. Its channel is the real /dev/infiniband/rdma_cm, and it needs no daemon,
no root and no group. That also works in a container.

*Otherwise, or with --through-daemon,* the library serves that device from
*madmuxd*(8). On a device that the daemon holds, it needs no rdma_ucm. The
program's connections show in *madmuxctl connections*, and obey the policy and
limits of *madmuxd.json*(5).

A daemon that is set to hold a device, real or simulated, keeps the file
_instance_.holds in its runtime directory. The file stays while the daemon is
stopped, so a restart sends no program the wrong way. It goes when the same
instance runs with no device; if the daemon has stopped for good, remove it.
A process decides once, when it first looks for the device. One that may not read
the runtime directory goes through the daemon.

# OPTIONS

*--through-daemon*
	Be a client of the daemon even if it holds no device: for its policy, or
	for ports shared with libmadmux's listeners. The daemon needs *--kernel-cm*.

*--runtime-dir* _dir_
	The daemon's runtime directory, which must exist. The default is /run/madmux.

*-d*, *--device* _device_
	Of several daemons, use the one that holds _device_.

*--instance* _name_
	Of several daemons, use the one whose socket is _dir_/_name_.cm. Only
	_dir_/_name_.holds counts then.

*-h*, *--help*, *--version*
	Print the usage or the version.

# ENVIRONMENT

*MADMUX_THROUGH_DAEMON*
	1 means *--through-daemon*. It is set for a program that goes through the
	daemon, so that the programs which it starts do too.

*MADMUX_RUNTIME_DIR*, *MADMUX_DEVICE*, *MADMUX_INSTANCE*
	The defaults of the other three options, which set them for the program.

*LD_PRELOAD*
	The library is added at the end.

*ASAN_OPTIONS*
	verify_asan_link_order=0 is put in front, so that a program built with
	AddressSanitizer starts.

# EXIT STATUS

*125*
	The usage is wrong or the library is missing; or the program would go through
	a daemon that is not running or refuses this user.

*126*
	_program_ cannot be executed.

*127*
	_program_ was not found.

Any other status is the program's.

# LIMITS

Through the daemon, a device that it does not hold gives ENODEV, unless it has
*--kernel-cm*.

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
