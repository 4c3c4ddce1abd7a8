# shellcheck shell=bash disable=SC2034
# madmuxd, as a child of the scenario.

GUEST_SOCKET=/var/run/rdmacm-mux-rxe0-1
BACK_END=madmux # or kernel, in the scenarios that go through the kernel's CM
DAEMON_PORTS=(-d rxe0)
daemon_starts=0

# The guests' socket is no sign: it listens before the other sockets do, and before saved addresses are read.
daemon_settled() { daemon_said ' ready($|'$'\n)' || exited "$DAEMON_PID"; }

# start_daemon [ARGUMENT...]: after DAEMON_PORTS. Sets DAEMON_PID and DAEMON_LOG.
start_daemon() {
  DAEMON_LOG=$LAB_OUT/madmuxd.$((++daemon_starts)).log
  madmuxd "${DAEMON_PORTS[@]}" "$@" >"$DAEMON_LOG" 2>&1 &
  DAEMON_PID=$!
  wait_until daemon_settled && daemon_runs && return
  abort "madmuxd starts: $(tail -n 1 "$DAEMON_LOG")"
}

# stop_daemon [SIGNAL]: returns the daemon's exit status.
stop_daemon() { kill -s "${1:-TERM}" "$DAEMON_PID" && succeeds "$DAEMON_PID"; }

daemon_runs() { ! exited "$DAEMON_PID"; }

# daemon_said REGEX
daemon_said() { file_has "$DAEMON_LOG" "$1"; }

# daemon_says REGEX: waits for it.
daemon_says() { wait_until daemon_said "$1"; }

# writes_block: several of the daemon's threads are in the kernel, waiting for a peer's MAC address.
writes_block() { (($(grep -ls rdma_addr_find_l2_eth_by_grh /proc/"$DAEMON_PID"/task/*/stack | wc -l) >= 5)); }
