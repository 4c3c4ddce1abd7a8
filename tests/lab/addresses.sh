# shellcheck shell=bash
# --manage-addresses adds guests' addresses to the host and removes only those; the GID table is followed.

MANAGED=192.0.2.128/25,2001:db8::1000/116,fe80::/64
GUEST_V4=192.0.2.130 GUEST_V6=2001:db8::1030 GUEST_LINK=fe80::5054:ff:fe12:3456
HOST_LINK=fe80::5054:ff:fe00:1 PEER_LINK=fe80::5054:ff:fe00:2
# Within the managed prefixes, but the operator's: one is there before the daemon, and one comes later.
EARLY=192.0.2.200 LATE=192.0.2.201
LEDGER=/run/madmux/rxe0-1.addresses

addresses() { ip -o address show dev eth0 | awk '{ print $4 }' | sort | xargs; }
addresses_are() { equal "$(addresses)" "$1"; }
has_all() { for address; do has_address "$address" || return; done; }
log_lines() { grep -c -- "$1" "$DAEMON_LOG"; }

# A script in which g's REQ is refused by the other host's kernel, which shows that MADs pass both ways.
probe() { echo "g send REQ to=$1 every=1; g expect REJ reason=8"; }

user_registers() {
  setpriv --reuid 1001 --regid 1001 --clear-groups /run/madmux-sim --quiet --socket "$GUEST_SOCKET" -e "guest g $*"
}

an_ordinary_user_registers() {
  local address
  must install -m 755 "$(type -P madmux-sim)" /run/madmux-sim
  add_address "$GUEST_V4" && add_address "$GUEST_V6" && add_address "$GUEST_LINK"
  start_daemon --socket-mode 666
  check "a user registers addresses that were added for a guest" user_registers "$GUEST_V4" "$GUEST_V6" "$GUEST_LINK"
  for address in "$A_IP" "$A_IP6" "$HOST_LINK"; do
    check "a user is refused the host's own $address" fails_with "replied 'access'" user_registers "$address"
  done
  check "the log names the remedy" daemon_says "grant it in the policy's gid_prefixes"
  check "root is not refused" madmux-sim --quiet --socket "$GUEST_SOCKET" -e "guest g $A_IP"
  stop_daemon
  echo "{\"policy\": [{\"gid_prefixes\": [\"$A_IP\"]}]}" >/run/grant.json
  start_daemon --socket-mode 666 --config /run/grant.json
  check "nor is a user to whom the policy grants it" user_registers "$A_IP"
  stop_daemon
  must ip -batch - <<<"address delete $GUEST_V4/24 dev eth0
    address delete $GUEST_V6/64 dev eth0
    address delete $GUEST_LINK/64 dev eth0"
}

without_the_flag() {
  start_daemon
  start_sim unmanaged "guest g $GUEST_V4 $GUEST_V6; await $EVENTS/added; $(probe "$B_IP"); $(probe "$B_IP6"); say reached
    await $EVENTS/moved; g send REQ to=$B_IP; g expect REJ reason=8; say followed
    g expect REQ to=$GUEST_V4; g send REJ"
  check "without the flag, the daemon prints the command for an IPv4 address" daemon_says "ip addr add $GUEST_V4/32 dev eth0"
  check "and for an IPv6 address" daemon_says "ip addr add $GUEST_V6/128 dev eth0"
  check "and adds neither itself" addresses_are "$original"
  local command
  while read -ra command; do must "${command[@]}"; done < <(grep -o 'ip addr add .*' "$DAEMON_LOG")
  announce added
  check "once those commands are run, the guest reaches the peer" sim_says unmanaged reached
  check "each warning came once" equal "$(log_lines 'ip addr add')" 2

  # With the daemon stopped, it cannot hear of the change before the guest's MAD is waiting too.
  local slot
  slot=$(gid_index c000:0282)
  kill -STOP "$DAEMON_PID"
  must ip address delete "$GUEST_V4/32" dev eth0
  must wait_until not gid_index c000:0282 >/dev/null
  add_address 192.0.2.20
  must wait_until gid_index c000:0214 >/dev/null
  add_address "$GUEST_V4"
  must wait_until gid_index c000:0282 >/dev/null
  check "another address has taken the guest's slot in the GID table" equal "$(gid_index c000:0214)" "$slot"
  announce moved
  pause 1
  kill -CONT "$DAEMON_PID"
  check "the guest's next MAD leaves from its new slot, with no retry" sim_says unmanaged followed
  announce followed
  check "a MAD that comes in at the new slot is the guest's" sim_ends unmanaged
  stop_daemon
  check "the daemon has left the operator's addresses" has_all "$GUEST_V4" "$GUEST_V6"
  must ip -batch - <<<"address delete $GUEST_V4/24 dev eth0
    address delete $GUEST_V6/128 dev eth0
    address delete 192.0.2.20/24 dev eth0"
}

guests_come_and_go() {
  start_sim managed "guest g $GUEST_V4 $GUEST_V6 $GUEST_LINK
    $(probe "$B_IP"); $(probe "$B_IP6"); $(probe "$PEER_LINK"); say reached
    await $EVENTS/unregister; g unregister $GUEST_V6; await $EVENTS/quit"
  check "with the flag, a guest reaches the peer over IPv4, IPv6 and link-local" sim_says managed reached
  check "its addresses are on the host" has_all "$GUEST_V4" "$GUEST_V6" "$GUEST_LINK"
  check "the host does not send from them" prints "src $A_IP6 " ip route get 2001:db8::1031
  must ip address delete "$GUEST_V4/32" dev eth0
  check "one that somebody deletes is put back" wait_until has_address "$GUEST_V4"
  announce unregister
  check "UNREG removes that address" wait_until not has_address "$GUEST_V6"
  check "and no other" has_all "$GUEST_V4" "$GUEST_LINK"
  announce quit
  must sim_ends managed
  check "the rest go with the guest" wait_until addresses_are "$original"
}

guests_ask_for_too_much() {
  add_address "$LATE"
  must wait_until gid_index c000:02c9 >/dev/null
  check "a guest gets no address outside the prefixes, and none that the host has" play greedy "guest g
    g register 192.0.2.10 reply=access; g register 2001:db8::10 reply=access; g register $B_IP reply=access
    g register $EARLY reply=access; g register $HOST_LINK reply=access; g register $LATE reply=access"
  check "the log says why" daemon_says 'outside the allowed prefixes.*the host already had this address'
  must ip address delete "$LATE/24" dev eth0
  check "the host's addresses are as they were" addresses_are "$original"
}

# An address stays for a moment after its GID, so a limit on GIDs alone would not hold.
a_guest_changes_all_its_addresses() {
  local number script="guest g" swaps=""
  for number in {140..155}; do
    script+=" 192.0.2.$number"
    swaps+="; g unregister 192.0.2.$number; g register 192.0.2.$((number + 20))"
  done
  ip -o -4 monitor address >"$LAB_OUT/changes" &
  local monitor=$!
  must wait_until monitor_hears
  start_sim fickle "$script; await $EVENTS/swap$swaps; await $EVENTS/swapped"
  must wait_until has_all 192.0.2.{140..155}
  announce swap
  check "a guest that changes all its addresses gets the new ones" wait_until has_all 192.0.2.{160..175}
  announce swapped
  must sim_ends fickle
  must wait_until addresses_are "$original"
  kill "$monitor"
  check "and never has more than 16 on the host" equal "$(awk '/ eth0 / { held += $1 == "Deleted" ? -1 : 1 }
    held > most { most = held } END { print most }' "$LAB_OUT/changes")" 16
}

monitor_hears() { ip address replace 127.0.0.2/8 dev lo && file_has "$LAB_OUT/changes" 127.0.0.2; }

daemon_is_killed() {
  start_sim stays "guest g $GUEST_V4; await $EVENTS/restarted; g reconnect; $(probe "$B_IP"); say reached; await $EVENTS/leave"
  start_sim dies "guest g 192.0.2.131 $GUEST_LINK; await $EVENTS/killed"
  must wait_until has_all "$GUEST_V4" 192.0.2.131 "$GUEST_LINK"
  stop_daemon KILL
  announce killed
  must sim_ends dies
  add_address "$LATE"
  start_daemon --manage-addresses "$MANAGED"
  announce restarted
  check "after kill -9, the addresses of a guest that died meanwhile are removed" \
    wait_until not has_any 192.0.2.131 "$GUEST_LINK"
  check "a guest that lives keeps its own" sim_says stays reached
  announce leave
  must sim_ends stays
  check "until it leaves" wait_until not has_address "$GUEST_V4"
  check "the operator's addresses in the same prefix stay" has_all "$EARLY" "$LATE"
  must ip address delete "$LATE/24" dev eth0
  check "nothing else is left" addresses_are "$original"
}

# leave_address_behind NAME ADDRESS: a guest registers it, and dies while the daemon is dead.
leave_address_behind() {
  start_sim "$1" "guest g $2; await $EVENTS/$1"
  must wait_until has_address "$2"
  stop_daemon KILL
  announce "$1"
  must sim_ends "$1"
}

the_ledger_is_old() {
  leave_address_behind upgraded "$GUEST_V4"
  must cp "$LAB_REPO/tests/data/addresses-v1.txt" "$LEDGER"
  start_daemon --manage-addresses "$MANAGED"
  check "a list in format 1 is rewritten, to name its boot" file_has "$LEDGER" '^madmux-addresses 2 '
  check "an address that is listed in format 1 is removed" wait_until not has_address "$GUEST_V4"

  leave_address_behind rebooted "$GUEST_V4"
  must sed -i "1s/[^ ]*\$/$(</proc/sys/kernel/random/uuid)/" "$LEDGER"
  start_daemon --manage-addresses "$MANAGED"
  check "one that is listed from another boot is the host's" play again "guest g; g register $GUEST_V4 reply=access"
  check "and that list is not taken for damaged" not daemon_said damaged
  must ip address delete "$GUEST_V4/32" dev eth0
}

# Root may read any file, but can open no link to itself.
the_ledger_cannot_be_read() {
  leave_address_behind unread "$GUEST_V4"
  must mv "$LEDGER" /run/ledger
  must ln -s "$LEDGER" "$LEDGER"
  start_daemon --manage-addresses "$MANAGED"
  check "a list that cannot be read is reported" daemon_says 'cannot read .*addresses'
  must mv /run/ledger "$LEDGER"
  check "and counts once it can" wait_until not has_address "$GUEST_V4"
}

the_operator_takes_over() {
  start_sim handed "guest g $GUEST_V4; await $EVENTS/unmanaged; g reconnect; await $EVENTS/taken"
  must wait_until has_address "$GUEST_V4"
  must stop_daemon
  start_daemon
  announce unmanaged
  must ip address delete "$GUEST_V4/32" dev eth0
  must daemon_says "ip addr add $GUEST_V4/32"
  must ip address add "$GUEST_V4/32" dev eth0
  announce taken
  must sim_ends handed
  must wait_until not file_has "$LEDGER" "$GUEST_V4"
  check "an address that vanished and that the operator put back is not removed" ip address delete "$GUEST_V4/32" dev eth0
  must stop_daemon
  start_daemon --manage-addresses "$MANAGED"
}

rename_netdev() {
  must ip -batch - <<<"link set $1 down
    link set $1 name $2
    link set $2 up"
}

the_netdev_is_renamed() {
  start_sim renamed "guest g 192.0.2.132; await $EVENTS/renamed"
  must wait_until has_address 192.0.2.132
  rename_netdev eth0 wire0
  must has_address 192.0.2.132 wire0
  announce renamed
  must sim_ends renamed
  check "an address is removed from a netdev that was renamed" wait_until not has_address 192.0.2.132 wire0

  start_sim waits "guest g 192.0.2.133; await $EVENTS/back"
  start_sim leaves "guest g 192.0.2.134; await $EVENTS/away"
  must wait_until has_address 192.0.2.133 wire0
  must wait_until has_address 192.0.2.134 wire0
  must rdma link delete rxe0
  must daemon_says 'the device is gone'
  rename_netdev wire0 eth0
  announce away
  must sim_ends leaves
  must wait_until not has_address 192.0.2.134
  check "a guest keeps its address if the netdev is renamed while the device is away" has_address 192.0.2.133
  announce back
  must sim_ends waits
}

has_any() { for address; do has_address "$address" && return; done; }

host_a() {
  setup_daemon_host
  add_address "$EARLY"
  must wait_until has_address "$HOST_LINK"
  original=$(addresses)
  await peer.ready
  an_ordinary_user_registers
  without_the_flag
  start_daemon --manage-addresses "$MANAGED"
  guests_come_and_go
  guests_ask_for_too_much
  a_guest_changes_all_its_addresses
  daemon_is_killed
  the_ledger_is_old
  the_ledger_cannot_be_read
  the_operator_takes_over
  the_netdev_is_renamed
}

host_b() {
  setup_peer_host
  announce peer.ready
  await followed
  check "the peer gets the guest's answer from its new slot" fails_with 'REJECTED.* 28' lab-hold connect "$GUEST_V4" 7471 1
}
