# shellcheck shell=bash
# --kernel-cm lends no program the daemon's rights: low ports, others' ports and QPs, and network namespaces.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"

CONFIG=/run/madmuxd.json

host_a() {
  setup_peer_host
  # Where other users can read them, wherever the build is.
  must install -D -t /opt /run/lab/bin/{cm-puppet,echo-server,echo-client} "$LAB_BUILD"/client/libmadmux.so.0
  must chmod 666 /dev/infiniband/uverbs0
  must chmod 1777 /run
  echo '{"kernel_cm": true, "sockets": {"programs": {"mode": "0666"}}}' >$CONFIG
  # shellcheck disable=SC2034
  DAEMON_PORTS=(--config "$CONFIG")
  start_daemon
  must at_peer start linux linux-echo serve 7000
  must says linux listening
  ports
  queue_pairs
  namespaces
  dismiss_peer
}

# as_user UID [SETPRIV-OPTION...] COMMAND...
as_user() { LD_LIBRARY_PATH=/opt setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"; }

ports() {
  check "a user is refused a low port" fails_with 'the port is privileged' as_user 1001 timeout "$LAB_TIMEOUT" /opt/echo-server 700
  must sysctl -q net.ipv4.ip_unprivileged_port_start=0
  check "whatever the sysctl says, as on the kernel's CM" \
    fails_with 'the port is privileged' as_user 1001 timeout "$LAB_TIMEOUT" /opt/echo-server 700
  check "which refuses it too" fails_with 'denied' as_user 1001 timeout "$LAB_TIMEOUT" rdma_server -p 700
  must sysctl -q net.ipv4.ip_unprivileged_port_start=1024
  start near as_user 1001 /opt/echo-server 7004 127.0.0.1
  must says near listening
  check "a listener on the loopback address is reached there" round_trip echo-client 127.0.0.1 7004
  check "and by no other host" not at_peer round_trip linux-echo connect "$A_IP" 7004
  start capable as_user 1001 --inh-caps +net_bind_service --ambient-caps +net_bind_service /opt/echo-server 700
  must says capable listening
  check "but has it with CAP_NET_BIND_SERVICE" at_peer round_trip linux-echo connect "$A_IP" 700
  start mine as_user 1001 /opt/echo-server 7001
  must says mine listening
  check "another user cannot narrow its port" \
    fails_with 'is taken' as_user 1002 timeout "$LAB_TIMEOUT" /opt/echo-server 7001 "$A_IP"
}

qp_of() { rdma resource show qp | sed -nE "s/.* lqpn ([0-9]+) .*type RC .* $1 .*/\\1/p" | head -n 1; }

queue_pairs() {
  local id
  start victim as_user 1001 /opt/echo-client "$B_IP" 7000
  require "a user connects its own QP" echoes victim
  start_puppet thief as_user 1002 /opt/cm-puppet
  id=$(ask thief resolve tcp "$B_IP" 7000)
  must tell thief connect "$id" "$(qp_of 'comm echo-client')"
  check "another user is refused that QP" gets thief unreachable
  check "which is counted" shows stats '.[0].refused.foreign_qp' 1
  check "and logged" daemon_says 'uid 1002.*foreign_qp'
  check "the first user's connection goes on" echoes victim
  must tell thief connect "$(ask thief resolve tcp "$B_IP" 7000)"
  check "the other's own QP is taken" gets thief response
}

namespaces() {
  must ip netns add box
  must ip -n box link set lo up
  check "a program in another network namespace is refused the host's route" \
    fails_with namespace ip netns exec box echo-client "$B_IP" 7000
  check "and the host's address" fails_with namespace ip netns exec box timeout "$LAB_TIMEOUT" echo-server 7002 "$A_IP"
  check "and its wildcard" fails_with namespace ip netns exec box timeout "$LAB_TIMEOUT" echo-server 7002

  start_puppet outside
  start_puppet inside ip netns exec box cm-puppet
  must tell outside give "$(ask outside listen tcp "$A_IP" 7003)" /run/inside.socket
  check "nor can it import an ID of the host's" fails_with namespace ask inside take
}
