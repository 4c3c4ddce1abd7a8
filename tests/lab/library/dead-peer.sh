# shellcheck shell=bash
# What the scenarios share in which the peer loses an address that has connections.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"

DOOMED_IP=192.0.2.10
declare -A connections # the puppets' IDs, by source port

ids_to_peer() { rdma resource show cm_id | grep -c "dst-addr $DOOMED_IP:"; }
has_fewer_ids_to_peer() { (($(ids_to_peer) < $1)); }

# connect_from PUPPET PORT: to an echo server on the same port of the peer.
# shellcheck disable=SC2034
connect_from() {
  local id
  must at_peer start "partner$2" linux-echo serve "$2"
  must says "partner$2" listening
  id=$(ask "$1" resolve tcp $DOOMED_IP "$2" "$A_IP" "$2")
  must tell "$1" connect "$id"
  must gets "$1" response
  must tell "$1" ready "$id"
  must tell "$1" establish "$id"
  must gets "$1" established
  connections[$2]=$id
}
