# shellcheck shell=bash
# madmuxctl on a real port: doctor finds each fault, and its command mends it; ports, connections and trace.

GUEST=192.0.2.10

# json FILTER ARGUMENT...: madmuxctl's answer satisfies the jq filter.
json() {
  madmuxctl --json "${@:2}" >"$LAB_OUT/answer.json"
  jq -e "$1" "$LAB_OUT/answer.json" >/dev/null || { cat "$LAB_OUT/answer.json" >&2 && false; }
}

# finds CHECK REGEX: doctor reports that problem, and says how to mend it. Sets FIX.
finds() {
  madmuxctl --json doctor >"$LAB_OUT/doctor.json" && return 1
  cat "$LAB_OUT/doctor.json" >&2
  FIX=$(jq -er --arg check "$1" --arg text "$2" \
    'first(.[] | select(.level == "problem" and .check == $check and (.text | test($text)))).fix' \
    "$LAB_OUT/doctor.json")
}

mend() { sh -c "$FIX"; }
is_well() { madmuxctl doctor >"$LAB_OUT/doctor.txt"; }

host_a() {
  setup_host
  require "doctor finds that ib_umad is missing" finds ib_umad 'not loaded'
  must mend
  must modprobe rdma_ucm
  require "doctor finds that ib_cm holds the port" finds cm_class 'ib_cm holds the CM class of rxe0-1'
  must mend
  start_daemon
  must modprobe rdma_ucm
  check "its commands let the daemon start, and a later ib_cm is no fault" is_well
  check "ports shows the real port" json '.[0] | .port == "rxe0-1" and .state == "active" and .netdev == "eth0"
    and .link_layer == "ethernet" and any(.gids[]; .gid == "::ffff:192.0.2.1")' ports

  madmuxctl trace >"$LAB_OUT/trace.txt" 2>&1 &
  local tracer=$!
  must wait_until file_has "$LAB_OUT/trace.txt" listening
  madmux-sim -s "$GUEST_SOCKET" -t "$LAB_TIMEOUT" -e "guest a $GUEST; say registered; await /tmp/mended
    a connect to=$B_IP service=tcp:7000; say connected; a expect DREQ" >"$LAB_OUT/guest.txt" 2>&1 &
  local guest=$!
  must wait_until file_has "$LAB_OUT/guest.txt" registered
  require "doctor finds that the guest's GID is missing" finds guest_gid "$GUEST of client .* is missing"
  must mend
  check "its command adds the GID" wait_until is_well
  must holder_says peer listening
  touch /tmp/mended
  must holder_says peer 'established 1'
  check "connections shows the connection to the other kernel, and its owner" json "length == 1 and (.[0] |
    .state == \"established\" and .remote_gid == \"::ffff:$B_IP\" and .service_port == 7000
    and .creator_pid == $guest and .owner_pids == [$guest] and .owners_note == null)" connections
  check "disconnect takes its ID" madmuxctl disconnect "$(jq -r '.[0].id' "$LAB_OUT/answer.json")"
  check "the guest hears of it" succeeds $guest
  kill $tracer
  must succeeds $tracer
  check "trace shows the REQ leave" file_has "$LAB_OUT/trace.txt" "$GUEST > ::ffff:$B_IP .* REQ .*transmitted"
  check "trace shows the kernel's REP" file_has "$LAB_OUT/trace.txt" 'from fabric: REP .*delivered to rxe0-1/'
  await peer_done

  must ip link set eth0 down
  require "doctor finds that the port is down" wait_until finds port_state 'rxe0-1 is not active'
  check "ports says so too" wait_until json 'length == 1' ports --state down
  must mend
  check "its command brings the port up" wait_until is_well

  mkdir /tmp/elsewhere
  MADMUX_RUNTIME_DIR=/tmp/elsewhere check "doctor names another multiplexer" finds cm_class "pid $DAEMON_PID"
}

host_b() {
  setup_peer_host
  hold peer accept "$B_IP" 7000 1
  check "the other kernel hears of the operator's disconnect" holder_ends peer
  announce peer_done
}
