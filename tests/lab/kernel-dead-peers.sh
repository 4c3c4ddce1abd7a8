# shellcheck shell=bash disable=SC2034,SC2119
# --kernel-cm with 600 connections: kills of the daemon in a row, and then their end while the peer is dead. Then the soak.
BACK_END=kernel
# shellcheck source=tests/lab/library/dead-peer.sh
source "$LAB_HERE/library/dead-peer.sh"

LAB_TIMEOUT=200
COUNT=600

has_ids_to_peer() { equal "$(ids_to_peer)" "$1"; }

# Each run is killed as soon as it is ready, when it has only begun to adopt the IDs.
kill_in_a_row() {
  local round line log
  for ((round = 0; round < $1; ++round)); do
    kill -KILL "$DAEMON_PID"
    wait "$DAEMON_PID" 2>/dev/null
    exec {log}< <(exec madmuxd --kernel-cm 2>&1)
    DAEMON_PID=$!
    while read -r -t "$LAB_TIMEOUT" -u "$log" line && [[ $line != *' ready' ]]; do :; done
    exec {log}<&-
    [[ $line == *' ready' ]] || return 1
  done
}

restarts() { stop_daemon "$1" && start_daemon; }

host_a() {
  local group
  setup_library_host
  start_daemon
  must at_peer add_address $DOOMED_IP
  must at_peer hold far accept $DOOMED_IP 7000 $COUNT
  must holder_says far listening
  for group in {1..6}; do # A larger burst would overrun the peer's receive buffers.
    start "near$group" madmux-run --through-daemon lab-hold connect $DOOMED_IP 7000 $((COUNT / 6))
    must says "near$group" established
  done

  check "the daemon starts after each of 20 kills in a row" kill_in_a_row 20
  crash_and_restart_daemon
  start_puppet server
  must ask server listen tcp 0.0.0.0 7001 >/dev/null
  check "the kernel still has every connection" has_ids_to_peer $COUNT
  check "and so has the daemon" shows connections 'map(select(.state == "established")) | length' $COUNT
  check "and the peer has had no DREQ" equal "$(at_peer received dreq)" 0

  connect_from server 7003

  # The DREQs now wait for the peer's MAC address, and Soft-RoCE holds up those after the 64th.
  must at_peer ip address delete $DOOMED_IP/24 dev eth0
  must ip neighbour flush dev eth0
  signal near1 KILL
  must wait_until prints . ip neighbour show $DOOMED_IP
  must tell server destroy "${connections[7003]}"
  check "its user can listen on a connection's source port once its destroy has returned" prints '^[0-9]+$' ask server listen tcp "$A_IP" 7003
  for group in {2..6}; do signal "near$group" KILL; done
  must wait_until has_fewer_ids_to_peer $((COUNT * 5 / 6))
  start echo madmux-run --through-daemon linux-echo serve 7002
  check "the same user's next server listens" says echo listening
  check "and serves a peer that lives" at_peer round_trip linux-echo connect "$A_IP" 7002
  check "the daemon can be restarted meanwhile" restarts TERM
  check "and once more" restarts TERM
  check "and the IDs all end, many at a time" wait_until has_ids_to_peer 0
  must stop_daemon
  check "programs' calls and events outlast 30 kills at random instants" env MADMUX_SOAK_KERNEL_CM=1 programs-soak --gtest_brief=1
  dismiss_peer
}
