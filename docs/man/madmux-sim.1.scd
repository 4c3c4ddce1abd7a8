madmux-sim(1)

# NAME

madmux-sim - play guests and peers against madmuxd

# SYNOPSIS

*madmux-sim* [*-s* _socket_] [*-w* _wire_] [*-t* _seconds_] [*-q*] [*-e* _statements_ | _script_]...

# DESCRIPTION

*madmux-sim* sends CM messages from a script or a capture, prints each one
decoded, and fails when an expectation does. A guest speaks QEMU's frames on the
daemon's socket. A peer is another host on the simulated wire.

# OPTIONS

*-s*, *--socket* _path_
	The daemon's guest socket, _PREFIX-DEVICE-PORT_.

*-w*, *--wire* _path_
	Listen at _PREFIX-DEVICE-PORT_ for *madmuxd --wire* _PREFIX_.

*-e*, *--execute* _statements_
	Run these. Scripts and *-e* run in the order given. The script *-* is
	standard input.

*-t*, *--timeout* _seconds_
	How long a statement may wait. The default is 10.

*-q*, *--quiet*
	Print only *say*, *latency* and failures.

*-h*, *--help*, *-V*, *--version*
	Show a summary, or the version.

# STATEMENTS

A statement ends at a newline or a semicolon, and # starts a comment. _gids_ is
an IP address or a range, _first_.._last_. _name_._label_ keeps several
connections of one guest or peer apart.

*guest* _name_ [_gids_...], *peer* _name_ _gids_...
	Connect a guest and register its GIDs, or play GIDs on the wire.

_name_ *send* _kind_ [_field_=_value_...]
	Send a REQ, MRA, REJ, REP, RTU, DREQ, DREP, SIDR\_REQ, SIDR\_REP, LAP or
	APR. A request needs *to=*_gids_ and starts *count=*_n_ connections to each.
	*every=*_seconds_ repeats it until it is answered. *like=*_file_:_line_
	takes it from a capture. *reply=* is what a guest expects of the daemon:
	ok, invalid, exists, access or notfound.

_name_ *expect* _kind_ [*again*] [_field_=_value_...] [*within=*_seconds_]
	Wait for a message. *again* means a repeat of the connection's request.

_name_ *expect nothing* [*for=*_seconds_]
	Fail if a message comes.

_name_ *connect* *to=*_gids_, _name_ *accept*, _name_ *disconnect*, _name_ *resend*
	Play a whole handshake, or repeat the last message.

_name_ *register* _gid_, _name_ *unregister* _gid_, _name_ *frame* _hex_
	A guest's other requests.

_name_ *quit*, _name_ *reconnect*
	Close a guest's socket, or dial again without registering.

*replay* _file_ [_exchange_...]
	Play a capture, whose lines hold an exchange's name, seconds, the kind, the
	source and destination GIDs and the MAD in hex; or else seconds, *qemu* or
	*umad*, the kind, and a frame or umad record in hex.

*latency* [*max=*_seconds_]
	Report how long guests waited for replies since the last report.

*timeout* _seconds_, *sleep* _seconds_, *await* _file_, *say* _text_
	Set the timeout, wait for a time or a file, or print.

# FIELDS

*from*, *to*, *local*, *remote*, *request*, *tid*, *service*, *guid*, *qpn*,
*reason* and *status* are the common ones; an unknown name lists those of its
kind. *data=*_hex_ and *text=*_word_ are private data, and *@*_offset_=_hex_ is
any part of the MAD.

# EXIT STATUS

0 on success, 1 when a statement fails, 2 for a mistake in the options or the
script.

# EXAMPLE

```
madmux-sim -s /var/run/rdmacm-mux-rxe0-1 -e 'guest a 192.0.2.10
    a connect to=192.0.2.2 service=tcp:7471; a disconnect'
```

# SEE ALSO

*madmuxd*(8), *madmuxctl*(1)
