#!/bin/bash
# madmux-sim's statements, its exit status and its messages.
set -uo pipefail
# shellcheck source=tests/sim/lib.sh
source tests/sim/lib.sh

cast='guest a 192.0.2.10; peer p 192.0.2.2'
asked="$cast; a send REQ to=192.0.2.2 text=hi"

documented_example() {
  sed -n "/<<'END'$/,/^END$/p" docs/madmux-sim.md | sed '1d;$d' >"$scratch/example"
  ends 0 'reason=28 (consumer' "$scratch/example"
}

check Sim.DocumentedExample documented_example
check Sim.EveryKind ends 0 'APR' -e "$asked; p expect REQ text=hi service=tcp:7471
  p send MRA; a expect MRA of=REQ; p send REP data=0102; a expect REP data=0102; a send RTU; p expect RTU
  a send LAP; p expect LAP; p send APR status=0; a expect APR status=0
  p send DREQ; a expect DREQ; a send DREP; p expect DREP
  a.u send SIDR_REQ to=192.0.2.2; p.u expect SIDR_REQ service=udp:7471; p.u send SIDR_REP qkey=5
  a.u expect SIDR_REP status=0 qkey=5
  a.w send REQ to=192.0.2.2; p.w expect REQ; a.w send REJ; p.w expect REJ reason=4 remote=0"
check Sim.GroupsAndRepeats ends 0 'latency replies=' -q -e "$cast; peer many 192.0.2.50..192.0.2.59
  a send REQ to=192.0.2.50..192.0.2.59 count=3; many expect REQ count=30; many send REP; a expect REP
  a.r send REQ to=192.0.2.2 every=0.01; p expect REQ; p expect REQ again; latency"
check Sim.GuestRequests ends 0 '[access]' -e "$cast; guest b; b register 192.0.2.10 reply=access
  a unregister 192.0.2.10; b register 192.0.2.10; b frame 0000000009 reply=invalid; b reconnect"
check Sim.CapturedFrameAsModel ends 0 'REQ' -e "$cast; a send REQ like=tests/data/qemu-guest.txt:3; p expect REQ"

check Sim.FailsOnWrongKind ends 1 'expected REP, and 192.0.2.10 sent: REQ' -e "$asked; p expect REP"
check Sim.FailsOnWrongField ends 1 'p expect REQ text=ho: expected text=ho' -e "$asked; p expect REQ text=ho"
check Sim.FailsOnSilence ends 1 'no REP came for a' -e "$asked; a expect REP within=0.05"
check Sim.FailsOnUnwantedMad ends 1 'expected nothing, and got: REJ' \
  -e "$asked; p expect REQ; p send REJ; p.x send REQ to=192.0.2.10; a.x expect REQ; a expect nothing for=0"
check Sim.FailsOnWrongReply ends 1 "replied 'access' and not 'ok'" -e "$cast; guest b 192.0.2.10"
check Sim.FailsWithoutDaemon ends 1 'check that madmuxd serves it' -s "$scratch/none" -t 0.05 -e 'guest a'

printf '# a comment\nsay fine\nfrobnicate\n' >"$scratch/bad.sim"
check Sim.NamesTheLineOfAMistake ends 2 "bad.sim:3:1: frobnicate: 'frobnicate' is neither" "$scratch/bad.sim"
check Sim.RefusesMissingScript ends 2 "cannot read $scratch/none" "$scratch/none"
check Sim.RefusesEmptyScript ends 2 'give a script' -e '# nothing'
check Sim.RefusesUnknownKind ends 2 "'RQE' is not one of REQ" -e "$cast; a send RQE"
check Sim.RefusesUnknownField ends 2 'colour' -e "$asked colour=red"
check Sim.RefusesUnknownFieldAtOnce ends 2 'colour' -e "$cast; a expect REQ colour=red"
check Sim.RefusesWideValue ends 2 'from 0 to 16777215' -e "$asked qpn=0x1000000"
check Sim.RefusesBadAddress ends 2 "'192.0.2.256' is not an IPv4 or IPv6 address" -e 'guest a 192.0.2.256'
check Sim.RefusesBadCapture ends 2 'bad.sim:2: not a line of a capture' -e "replay $scratch/bad.sim"
check Sim.RefusesUnknownExchange ends 2 "has no exchange 'nope'" -e 'replay tests/data/linux-cm.txt nope'
((failures == 0))
