# shellcheck shell=bash disable=SC2034
# RDMA sockets on Soft-iWARP.
# shellcheck source=tests/lab/sockets/cases.sh
source "$LAB_HERE/sockets/cases.sh"

LAB_LINUX=6.1 LAB_IWARP=yes

host_a() {
  setup_peer_host
  switch_to_iwarp
  must at_peer switch_to_iwarp
  must tc qdisc add dev lo root netem delay 20ms # as load_soft_iwarp explains
  copy_for_all
  start_rping_server 0.0.0.0
  check "each ping of Debian's rping is served by a new process" pings "$A_IP"
  run_tests 'Sockets.*:IwarpSockets.*'
  dismiss_peer
}
