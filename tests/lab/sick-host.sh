# shellcheck shell=bash disable=SC2154
# Connections to a real kernel outlive a full runtime directory, a truncated file and a limit on memory.

GUEST=192.0.2.10
COUNT=5
STATE=/run/madmux/rxe0-1.state
GROUP=/sys/fs/cgroup/madmux

# status FILTER: the daemon's status satisfies the jq filter.
status() { madmuxctl --json status | jq -e ".[0] | $1" >/dev/null; }
holds_all() { (($(madmuxctl --json connections --state established | jq length) == COUNT)); }
fill_directory() { ! cat /dev/zero >>/run/madmux/filler 2>/dev/null; }
kill_and_start() { stop_daemon KILL || start_daemon --return-timeout 600; }

on_a_full_directory() {
  must stop_daemon
  fill_directory
  start_daemon --return-timeout 600
  check "a start on a full directory says that it cannot save" daemon_said 'cannot save state.*No space left'
  check "and so does doctor" fails_with 'problem +daemon rxe0-1 does not save' madmuxctl doctor
  kill_and_start
  check "it has kept the state all the same" holds_all
  rm /run/madmux/filler
  check "it saves once there is room" wait_until status .state_saved
}

after_a_truncation() {
  : >"$STATE"
  check "a guest is served after the file is truncated" play other "guest b 192.0.2.11"
  check "it saves again" wait_until status '.state_saved and .state_failures > 0'
  kill_and_start
  check "a restart after that loses nothing" holds_all
}

under_a_memory_limit() {
  must mount -t cgroup2 none /sys/fs/cgroup
  echo +memory >/sys/fs/cgroup/cgroup.subtree_control
  mkdir "$GROUP"
  # shellcheck disable=SC2317 # start_daemon calls it
  madmuxd() { echo "$BASHPID" >"$GROUP/cgroup.procs" && exec madmuxd "$@"; }
  kill_and_start
  # Room for its margin of 4 MiB, and for a few hundred connections.
  echo $(($(<"$GROUP/memory.current") + 4300000)) >"$GROUP/memory.max"
  start_sim flood "guest c 192.0.2.12; c send REQ to=192.0.2.99 count=10000 timeout=31" --quiet
  check "at its group's limit it is short of memory" wait_until status .short_of_memory
  check "and refuses new work" daemon_says out_of_memory
  kill_and_start
  check "and restarts under that limit" holds_all
  check "the kernel has killed nothing" file_has "$GROUP/memory.events" 'oom_kill 0'
}

host_a() {
  setup_daemon_host
  add_address "$GUEST"
  mkdir /run/madmux
  must mount -t tmpfs -o size=16m none /run/madmux
  start_daemon
  must holder_says peer listening
  start_sim guest "guest a $GUEST; a connect to=$B_IP service=tcp:7000 count=$COUNT; say connected
    timeout $LAB_LIMIT; await $EVENTS/mended; a reconnect; a disconnect"
  must sim_says guest connected
  kill -STOP "${sim_pids[guest]}" # or it would mind the closed socket

  on_a_full_directory
  after_a_truncation
  under_a_memory_limit
  announce mended
  await counted
  kill -CONT "${sim_pids[guest]}"
  check "the guest returns and closes its connections" sim_ends guest
  await peer_done
}

host_b() {
  setup_peer_host
  hold peer accept "$B_IP" 7000 "$COUNT"
  LAB_TIMEOUT=$LAB_LIMIT await mended
  check "the other kernel has lost none meanwhile" not file_has "$LAB_OUT/peer.hold" closed
  announce counted
  check "and closes each cleanly" holder_ends peer
  announce peer_done
}
