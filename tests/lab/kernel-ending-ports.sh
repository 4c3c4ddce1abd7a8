# shellcheck shell=bash disable=SC2034,SC2119
# --kernel-cm: an ordinary user's listens that wait, because a destroyed connection to a dead peer still holds their port.
BACK_END=kernel
# shellcheck source=tests/lab/library/dead-peer.sh
source "$LAB_HERE/library/dead-peer.sh"

CROWD=100

# stall_qp1 PORT: Soft-RoCE sends nothing more while 64 of the crowd's DREQs wait for the peer's MAC address.
stall_qp1() {
  local before
  before=$(ids_to_peer)
  must ip neighbour flush to $DOOMED_IP
  signal "crowd$1" KILL
  must wait_until has_fewer_ids_to_peer $((before - 60))
}

release_qp1() { ip neighbour flush to $DOOMED_IP && wait_until exited "${pids[crowd$1]}"; }

# start_holder NAME PORT: a puppet that does not wait for answers. Sets LISTENER.
start_holder() {
  start_puppet "$1" env CM_PUPPET_NONBLOCK=1 "${AS_USER[@]}"
  must gets "$1" result
  LISTENER=$(ask "$1" listen tcp "$A_IP" "$2")
  must gets "$1" result
  must gets "$1" result
}

listens() { ask "$1" listen tcp "$A_IP" "$2" >/dev/null; }

die_while_waiting() {
  start_holder mortal 7010
  stall_qp1 "$1"
  must tell client destroy "${connections[$1]}"
  must listens mortal "$1"
  must gets mortal result # of the bind
  check "another port can be had while a listen waits" listens heir 7011
  check "and that listen has not been refused" has_no_event mortal
  signal mortal KILL
  check "a program that dies in that wait gives up its other ports" wait_until listens heir 7010
  must release_qp1 "$1"
}

give_up_port_while_away() {
  local destroying asking
  start_holder giver 7020
  stall_qp1 "$1"
  stop_daemon KILL
  tell client destroy "${connections[$1]}" &
  destroying=$!
  must listens giver "$1"
  must tell giver destroy "$LISTENER"
  listens heir 7020 &
  asking=$!
  start_daemon --socket-mode 0666
  must wait "$destroying"
  must gets giver result # of the bind
  must release_qp1 "$1"
  check "the listen succeeds once the connection has ended" gets giver result
  check "a port that was given up behind it is free at the daemon's start" wait "$asking"
}

host_a() {
  local port
  setup_library_host
  start_daemon --socket-mode 0666
  allow_puppets_as_user
  must at_peer add_address $DOOMED_IP
  start_puppet client "${AS_USER[@]}"
  start_puppet heir "${AS_USER[@]}"
  for port in 7001 7002; do
    connect_from client $port
    must at_peer hold "far$port" accept $DOOMED_IP $((port + 100)) $CROWD
    must holder_says "far$port" listening
  done
  for port in 7001 7002; do # Crowds of the kernel's own, for stall_qp1.
    start "crowd$port" lab-hold connect $DOOMED_IP $((port + 100)) $CROWD
    must says "crowd$port" established
    signal "crowd$port" STOP # or the event of a lost neighbour would end it
  done
  must at_peer ip address delete $DOOMED_IP/24 dev eth0
  must sysctl -q net.ipv4.neigh.eth0.mcast_solicit=1000 # so that only release_qp1 ends the wait

  die_while_waiting 7001
  give_up_port_while_away 7002
  must stop_daemon
  dismiss_peer
}
