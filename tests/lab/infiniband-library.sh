# shellcheck shell=bash disable=SC2034,SC2119
# On InfiniBand and on both back ends: hand-off, and libmadmux as an ordinary user, with partitions, GIDs and groups.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"
# shellcheck source=tests/lab/infiniband/subnet.sh
source "$LAB_HERE/infiniband/subnet.sh"
# shellcheck source=tests/lab/direct/cases.sh
source "$LAB_HERE/direct/cases.sh"

GROUP=239.1.2.3

setup_peer_host() { setup_subnet_host; }

memberships_are() { equal "$(<$ADAPTER/memberships)" "$1"; }

# The kernel sends one join up to four times.
has_tried_again() { (($(<$ADAPTER/ignored_joins) > 4)); }

# connects PUPPET SPACE ADDRESS PORT: sets ID.
connects() {
  ID=$(ask "$1" resolve "${@:2}") && tell "$1" connect "$ID" && gets "$1" response && tell "$1" ready "$ID" &&
    tell "$1" establish "$ID" && gets "$1" established
}

hears_group() {
  at_peer mckey -m $GROUP -s -b "$B_PARTITION_IP" -C 1 -S 10 >/dev/null && prints '^[0-9a-f]{20}$' ask "$1" receive "$2"
}

connections() {
  local user=$1 listener
  check "$2: a connection in another partition comes up" connects "$user" tcp "$B_PARTITION_IP" 7000
  check "$2: it moves data" sends_and_hears "$user" "$ID"
  tell "$user" destroy "$ID"

  must at_peer start "$user-gid" ucmatose -f gid -b "$B_GID" -C 0
  must at_peer wait_until ucmatose_listens
  check "$2: a plain service ID reaches Linux's AF_IB listener with no path given" connects "$user" gid "$B_GID" 7471
  tell "$user" destroy "$ID"
  must at_peer has_ended "$user-gid"

  listener=$(ask "$user" listen gid "$A_GID" 7472)
  must at_peer start "$user-client" ucmatose -f gid -s "$A_GID" -p 7472 -C 0
  check "$2: and it hears Linux's AF_IB client" gets "$user" request device=hca0
  tell "$user" destroy "$EVENT_ID"
  tell "$user" destroy "$listener"

  listener=$(ask "$user" listen gid-ud "$A_GID" 7473)
  must tell "$user" connect "$(ask "$user" resolve gid-ud "$A_GID" 7473)"
  must gets "$user" request
  must tell "$user" accept "$EVENT_ID" 00 4242
  must gets "$user" closed
  check "$2: a SIDR answer has the Q_Key that it chose" gets "$user" sidr_response qkey=4242
  tell "$user" destroy "$listener"
  check "$2: handshakes are timed" prints 'handshake_seconds_count[^ ]* [1-9]' madmuxctl metrics
}

has_ended() { wait_until exited "${pids[$1]}"; }

groups() {
  local user=$1 id before
  before=$(<$ADAPTER/memberships)
  id=$(ask "$user" resolve udp "$B_PARTITION_IP" 7000)
  check "$2: an ID joins a group" tell "$user" join "$id" $GROUP
  check "$2: it hears the group" hears_group "$user" "$id"
  check "$2: it cannot join twice" fails_with taken ask "$user" join "$id" $GROUP
  crash_and_restart_daemon --socket-mode 0666
  check "$2: it leaves after a kill of the daemon" tell "$user" leave "$id" $GROUP
  check "$2: and the subnet administrator is told" wait_until memberships_are "$before"
  must tell "$user" join "$id" $GROUP
  echo 0 >$ADAPTER/ignored_joins
  echo 1 | tee $ADAPTER/{sa_is_silent,change_manager} >/dev/null
  must wait_until has_tried_again
  echo 0 >$ADAPTER/sa_is_silent
  check "$2: it is joined again for a new subnet manager that is slow to answer" wait_until memberships_are $((before + 2))
  check "$2: with no event" has_no_event "$user"
  stop "$user" KILL
  check "$2: the host leaves when the program dies" wait_until memberships_are $((before + 1))
}

groups_without_waiting() {
  local user=hasty-$1 id before
  before=$(<$ADAPTER/memberships)
  start_puppet "$user" env CM_PUPPET_NONBLOCK=1 "${AS_USER[@]}"
  must gets "$user" result
  id=$(ask "$user" resolve udp "$B_PARTITION_IP" 7000)
  must gets "$user" result
  must prints pending ask "$user" join "$id" $GROUP
  must gets "$user" result
  must memberships_are $((before + 1))
  check "$1: a pending join that was not repeated can be left" tell "$user" leave "$id" $GROUP
  check "$1: and the host leaves" wait_until memberships_are "$before"
  must prints pending ask "$user" join "$id" $GROUP
  must gets "$user" result
  must prints pending ask "$user" join "$id" $GROUP
  must tell "$user" leave "$id" $GROUP
  must gets "$user" result
  check "$1: an answer from before a leave does not count" prints pending ask "$user" join "$id" $GROUP
  must gets "$user" result
  check "$1: nor does an answer to a join of the other kind" prints pending ask "$user" join "$id" $GROUP send-only
  must gets "$user" result
  must prints pending ask "$user" join "$id" $GROUP
  must gets "$user" result
  check "$1: a pending join ends when it is repeated" tell "$user" join "$id" $GROUP
  check "$1: and the ID hears the group" hears_group "$user" "$id"
  stop "$user"
  must wait_until memberships_are "$before"
}

# The port that is wanted is given up last, by a program that does not wait.
ports_across_a_restart() {
  local heir=$1 giver=giver-$1 ids=() port id asking
  start_puppet "$giver" env CM_PUPPET_NONBLOCK=1 "${AS_USER[@]}"
  must gets "$giver" result
  for port in {7100..7139}; do
    ids+=("$(ask "$giver" listen tcp "$A_IP" "$port")")
    must gets "$giver" result
    must gets "$giver" result
  done
  stop_daemon KILL
  for id in "${ids[@]}"; do must tell "$giver" destroy "$id"; done
  ask "$heir" listen tcp "$A_IP" 7139 >/dev/null &
  asking=$!
  start_daemon --socket-mode 0666
  check "$1: a port that was given up while the daemon was away is free at its start" wait "$asking"
  stop "$giver"
}

hand_offs() { try_cases "$1" "$A_PARTITION_IP" "${COMMON_CASES[@]}" datagram_request withdrawn_request gids_as_addresses; }

# Linux would let the second listener have the first one's requests.
keeps_off_ip_ports() {
  start plain ucmatose -b "$A_IP" -p 7002
  must wait_until listening 7002
  check "a GID's listener cannot have the port of the kernel's other users" fails_with taken ask "$1" listen gid "$A_GID" 7002
  stop plain
}

# The peer's request goes to the address of one partition, through the other.
partitions() {
  local user=$1 listener
  listener=$(ask "$user" listen tcp "$A_IP" 7001)
  must at_peer ip route add "$A_IP/32" dev ib0.8001
  check "a listener hears no request from another partition" \
    fails_with 'REJECTED, error: 8' at_peer ucmatose -s "$A_IP" -p 7001
  must at_peer ip route delete "$A_IP/32"
  must at_peer start partner ucmatose -s "$A_IP" -p 7001
  check "but one from its own" gets "$user" request
  tell "$user" destroy "$EVENT_ID"
}

without_kernel_cm() {
  local user=without-cm
  start_puppet $user
  must wait_until modprobe -r rdma_ucm
  check "without rdma_ucm, the error names it" fails_with rdma_ucm ask $user resolve gid "$B_GID" 7471
}

host_a() {
  local back_end
  setup_subnet_host
  allow_puppets_as_user
  must at_peer start echo linux-echo serve 7000
  must at_peer says echo listening
  hand_offs "with no daemon"
  for back_end in kernel madmux; do
    use_back_end $back_end
    start_puppet $back_end "${AS_USER[@]}"
    connections $back_end $back_end
    MADMUX_THROUGH_DAEMON=1 hand_offs $back_end
    if [[ $back_end == kernel ]]; then keeps_off_ip_ports $back_end; else partitions $back_end; fi
    ports_across_a_restart $back_end
    groups_without_waiting $back_end
    groups $back_end $back_end
  done
  without_kernel_cm
  dismiss_peer
}
