madmux-sim(1)

# NAME

madmux-sim - test an RDMA CM with scripts and captures

# SYNOPSIS

*madmux-sim* [_option_...] [*-e* _statements_ | _script_]...

*madmux-sim* *-d* _device_ *--conformance* _address_:_port_ [_option_...] [_script_...]

*madmux-sim* *--decode*|*--to-script* _capture_ [_option_...] [_exchange_...]

# DESCRIPTION

*madmux-sim* sends CM messages from a script or a capture, prints each one
decoded, and fails when an expectation does. A guest speaks QEMU's frames on the
socket of *madmuxd*(8). A peer is a host on the simulated wire or on a real
port. The whole script is checked before anything is sent.

A capture is pcap, pcapng or text, of RoCE v1, RoCE v2, or InfiniBand in ERF.
A _script_ or _capture_ of *-* is standard input.

# OPTIONS

*-s*, *--socket* _path_
	The daemon's guest socket, _PREFIX-DEVICE-PORT_.

*-w*, *--wire* _path_
	Listen at _PREFIX-DEVICE-PORT_ for *madmuxd --wire* _PREFIX_.

*-d*, *--device* _device_, *-p*, *--port* _number_
	Play peers on this RoCE port, as its CM, with no daemon. Neither ib\_cm nor
	*madmuxd* may hold it. The kernel replaces the upper half of each TID.

*-e*, *--execute* _statements_
	Run these. Scripts and *-e* run in the order given.

*-D*, *--define* _name_=_text_
	Set a variable.

*--seed* _number_
	Bring back the faults of the run that printed this seed.

*--map* _old_=_new_[,...]
	Replace addresses in captures.

*--check*
	Only look for mistakes.

*--each*
	Make each script a test of its own. A folder stands for its .sim files.

*--conformance* _address_:_port_
	Run the installed suite, or the given scripts, against *madmux-sim-app*(1)
	there. Put an IPv6 address in brackets.

*--only* _pattern_, *--skip* _pattern_, *--list*
	Choose tests by name, or describe them.

*-j*, *--jobs* _number_
	How many scripts of a conformance run go at once, besides those named
	slow-. The default is 8, and the most 32.

*--format* *text*|*tap*|*json*
	How tests are reported. *--decode* takes *json* too.

*--capture* _file_
	Write the run's messages as a pcap.

*--decode* _capture_
	Print its messages, or those of the named exchanges.

*--to-script* _capture_, *--play* _address_
	Print a script that plays the side with that address, or else whoever
	speaks first.

*-v*, *--verbose*
	Print the messages of tests that pass, and every field for *--decode*.

*-t*, *--timeout* _seconds_
	How long a statement may wait. The default is 10.

*-q*, *--quiet*
	Print only *say*, *latency* and failures.

*-h*, *--help*, *-V*, *--version*
	Show a summary, or the version.

# STATEMENTS

A statement ends at a newline or a semicolon, and # starts a comment. _gids_ is
an IP address or a range, _first_.._last_. _name_._label_ keeps several
connections of one guest or peer apart. Quotes keep spaces. Times are in
seconds, or end in ms.

*guest* _name_ [_gids_...], *peer* _name_ _gids_...
	Connect a guest and register its GIDs, or play GIDs on the wire or device.

_name_ *send* _kind_ [_field_=_value_...]
	Send a REQ, MRA, REJ, REP, RTU, DREQ, DREP, SIDR\_REQ, SIDR\_REP, LAP or
	APR. A request needs *to=*_gids_ and starts *count=*_n_ connections to each.
	*every=*_seconds_ repeats it until it is answered. *like=*_file_:_line_
	takes it from a capture. *reply=* is what a guest expects of the daemon:
	ok, invalid, exists, access or notfound.

_name_ *expect* _kind_ [*again*] [_field_=_value_...] [*within=*_seconds_]
	Wait for a message. *again* means a repeat of the connection's request.
	*after=* and *before=* bound its time from the message before, or from
	*since=*_variable_. *repeats=*_n_ counts its repeats, which come at
	*interval=*_least_.._most_ and are followed by none during *for=*_seconds_.

_name_ *expect nothing* [*for=*_seconds_] [*except=*_kind_,...]
	Fail if a message comes.

_name_ *connect* *to=*_gids_, _name_ *accept*, _name_ *disconnect*, _name_ *resend* [_kind_]
	Play a whole handshake, or repeat a message.

_name_ *answer repeats*|*nothing*
	Send an answer again whenever its message is repeated, or stop that.

_name_ *faults* [*loss=*_p_] [*duplicate=*_p_] [*reorder=*_p_] [*delay=*_least_.._most_]
	Disturb its messages, or only those of *on=send*, *on=receive* or
	*kinds=*_kind_,...

_name_ *register* _gid_, _name_ *unregister* _gid_, _name_ *frame* _hex_
	A guest's other requests.

_name_ *quit*, _name_ *reconnect*
	Close a guest's socket, or dial again without registering.

*replay* _file_ [_exchange_...] [*map=*_old_=_new_,...] [*pace=captured*]
	Play a capture. A text one's lines hold an exchange's name, seconds, the kind, the
	source and destination GIDs and the MAD in hex; or else seconds, *qemu* or
	*umad*, the kind, and a frame or umad record in hex.

*latency* [*max=*_seconds_]
	Report how long guests waited for replies since the last report.

*timeout* _seconds_, *sleep* _seconds_, *await* _file_, *say* _text_
	Set the timeout, wait for a time or a file, or print.

*let* _name_=_value_, *mark* _name_, *assert* $(_expression_)
	Set a variable, keep this moment, or fail on 0. *as=*_name_ keeps a message.
	A word may hold $_name_, ${_name_}, $_name_._field_ and $(_expression_), with
	C's binary operators.

*repeat* _n_ { ... }, *for* _name_ *in* _first_.._last_|_word_... { ... }
	Loop.

*together* [_name_ *in* ...] { ... }
	Run the block's statements, or the loop's rounds, at the same time.

*include* _file_
	Read statements from a file, relative to this one.

*app* _name_ _address_ _port_
	Drive *madmux-sim-app*(1). It can *listen* and *connect* with *service=*,
	*accept*, *reject*, *establish*, *notify*, *disconnect*, *destroy*, and
	*expect* an event such as CONNECT\_REQUEST.

# FIELDS

Every field has its name in the InfiniBand specification, such as
*starting_psn*. An expectation may say _field_!=_value_ or _field_=_least_.._most_.

*from*, *to*, *local*, *remote*, *request*, *tid*, *service*, *guid*, *qpn*,
*reason* and *status* are the common short names; an unknown name lists those of its
kind. *data=*_hex_ and *text=*_word_ are private data, and *@*_offset_=_hex_ is
any part of the MAD.

# EXIT STATUS

0 on success, 1 when a statement fails, 2 for a mistake in the options, a
script or a capture.

# FILES

_/usr/share/madmux/conformance_
	The suite. Each script says what it checks, and why that is right.

# EXAMPLE

```
madmux-sim -s /var/run/rdmacm-mux-rxe0-1 -e 'guest a 192.0.2.10
    a connect to=192.0.2.2 service=tcp:7471; a disconnect'
```

# SEE ALSO

*madmux-sim-app*(1), *madmuxd*(8), *madmuxctl*(1)
