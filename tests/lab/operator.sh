# shellcheck shell=bash disable=SC2034
# madmuxctl on a real port: things break one at a time, doctor names each, and its command mends it.

GUEST=192.0.2.10
CONFIG=/tmp/rxe0-1.json
LAB_PACKAGES=acl

# json FILTER ARGUMENT...: madmuxctl's answer satisfies the jq filter.
json() {
  madmuxctl --json "${@:2}" >"$LAB_OUT/answer.json"
  jq -e "$1" "$LAB_OUT/answer.json" >/dev/null || { cat "$LAB_OUT/answer.json" >&2 && false; }
}

# configure PORTS PREFIX
configure() { echo "{\"ports\": [$1], \"policy\": [{\"gid_prefixes\": [\"$2\"]}]}" >$CONFIG; }

# The build may be closed to that user.
finds_as_nobody() {
  install -D "$(command -v madmuxctl)" /tmp/public/madmuxctl
  # shellcheck disable=SC2317
  madmuxctl() { setpriv --reuid 65534 --regid 65534 --clear-groups /tmp/public/madmuxctl "$@"; }
  finds "$@"
  local status=$?
  unset -f madmuxctl
  return $status
}
mend_as_root() { FIX=${FIX#sudo } mend; }

break_the_host() {
  setup_host
  require "doctor finds that ib_umad is missing" finds problem ib_umad 'not loaded'
  must mend
  must rdma link delete rxe0
  require "doctor finds that there is no device" finds problem devices 'no RDMA device'
  must mend
  add_second_device

  must sed -i '/^madmux:/d' /etc/passwd # or doctor would speak of the service's user
  require "doctor finds the umad device closed to an ordinary user" \
    finds_as_nobody problem umad_access 'uid 65534 may not open' --port rxe0
  must mend_as_root
  check "its command opens it" setpriv --reuid 65534 --regid 65534 --clear-groups sh -c ': <>/dev/infiniband/umad0'
  check "and doctor sees that" not finds_as_nobody problem umad_access '' --port rxe0 2>/dev/null

  echo '{"prots": ["rxe0"]}' >$CONFIG
  check "doctor finds the mistake in the config file" finds problem config '1:2: unknown key' --config $CONFIG
  configure '"rxe0-1"' 198.51.100.0/24
  must modprobe rdma_ucm
  require "doctor finds that ib_cm holds the port" \
    finds problem cm_class 'ib_cm holds the CM class of rxe0-1' --config $CONFIG
  check "and warns of what the daemon will cost" file_has "$LAB_OUT/doctor.json" 'once madmuxd serves rxe0-1, NFS'
  check "it has nothing to unload for a port that the file leaves out" silent_on rmmod --config $CONFIG --port rxe1
  must mend
}

start_from_the_file() {
  DAEMON_LOG=$LAB_OUT/madmuxd.log
  madmuxd --config $CONFIG >"$DAEMON_LOG" 2>&1 &
  DAEMON_PID=$!
  must wait_until daemon_settled
  must modprobe rdma_ucm
  check "its commands let the daemon start, and a later ib_cm is no fault" is_well
  check "doctor says what does not work on the port, and whose the other is" \
    file_has "$LAB_OUT/doctor.txt" "while madmuxd serves rxe0-1, NFS.*rxe1-1 is left to the kernel's CM"
  check "the daemon said so before it took the port" daemon_said 'NVMe-oF.*rxe0-1: serving'
  check "doctor has nothing to unload for the other" silent_on rmmod --port rxe1
  check "ports shows the real port" json 'length == 1 and (.[0] | .port == "rxe0-1" and .state == "active"
    and .netdev == "eth0" and .link_layer == "ethernet" and any(.gids[]; .gid == "::ffff:192.0.2.1"))' ports
}

break_the_sockets() {
  getent group kvm >/dev/null || echo kvm:x:990: >>/etc/group
  require "doctor finds that QEMU's group is shut out" finds note guest_socket 'admits only uid 0'
  must mend
  must chmod o+rw /run/madmux/rxe0-1.ctl
  require "doctor finds the operator's socket open" finds warning control_socket 'every user'
  must mend
  check "its commands mend both" silent_on 'admits only|every user'
}

break_the_settings() {
  start_sim refused "guest r; r register $GUEST reply=access; say refused; await /tmp/reloaded; r register $GUEST"
  must sim_says refused refused
  check "doctor finds that the policy refused an address" finds problem registration gid_forbidden --gid $GUEST
  configure '"rxe[0]", "mlx5_*"' 192.0.2.0/24
  require "doctor finds an edit that is not in force" finds warning config 'has changed since.*192.0.2.0/24'
  must mend
  touch /tmp/reloaded
  check "its command lets the guest in" sim_ends refused
  check "doctor finds a pattern that matches nothing" finds warning port_names 'mlx5_.*has rxe0:1, rxe1:1'
  check "doctor finds that nothing listens" finds problem listener 'nothing listens' --gid "$A_IP" --service 7471
}

break_a_guest() {
  madmuxctl trace >"$LAB_OUT/trace.txt" 2>&1 &
  local tracer=$!
  must wait_until file_has "$LAB_OUT/trace.txt" listening
  madmux-sim -s "$GUEST_SOCKET" -t "$LAB_TIMEOUT" -e "guest a $GUEST; say registered; await /tmp/mended
    a connect to=$B_IP service=tcp:7000; say connected; a expect DREQ" >"$LAB_OUT/guest.txt" 2>&1 &
  local guest=$!
  must wait_until file_has "$LAB_OUT/guest.txt" registered
  require "doctor finds that the guest's GID is missing" finds problem guest_gid "$GUEST of client .* is missing"
  must mend
  check "its command adds the GID" wait_until is_well --gid $GUEST
  check "doctor says who owns the address, and where the host has it" \
    file_has "$LAB_OUT/doctor.txt" "$GUEST belongs to guest [^,]*, pid $guest.*has $GUEST on eth0"
  must kill -STOP $guest
  require "doctor finds that the guest is stopped" wait_until finds warning client_stopped "pid $guest"
  must mend

  must holder_says peer listening
  touch /tmp/mended
  check "after its command the guest connects" holder_says peer 'established 1'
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
}

break_the_daemon() {
  must ip link set eth0 down
  require "doctor finds that the port is down" wait_until finds problem port_state 'rxe0-1 is not active'
  check "ports says so too" wait_until json 'length == 1' ports --state down
  must mend
  check "its command brings the port up" wait_until is_well

  must kill -STOP "$DAEMON_PID"
  require "doctor finds that the daemon is stopped" wait_until finds problem daemon 'stopped by a signal' --timeout 1
  must mend
  check "its command resumes it" is_well

  require "doctor names another multiplexer" finds problem cm_class "pid $DAEMON_PID" --runtime-dir /tmp/elsewhere
  must mend
  must succeeds "$DAEMON_PID"
  check "doctor finds that no daemon runs" finds problem daemon 'no daemon is running'
  check "and that its command has freed the port" file_has "$LAB_OUT/doctor.json" 'CM class of rxe0-1 is free'
}

host_a() {
  break_the_host
  start_from_the_file
  break_the_sockets
  break_the_settings
  break_a_guest
  break_the_daemon
}

host_b() {
  setup_peer_host
  hold peer accept "$B_IP" 7000 1
  check "the other kernel hears of the operator's disconnect" holder_ends peer
  announce peer_done
}
