# shellcheck shell=bash disable=SC2034
# Times a server on RDMA sockets beside the same on plain verbs, and prints the ratios. It needs an optimised build.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"

LAB_IN_CI=no LAB_LIMIT=1800 LAB_MEMORY=2048
ROUNDS=15

# ratio_is MEASURE '<='|'>=' TARGET
ratio_is() { awk -v name="$1" "\$1 == name && \$2 $2 $3 { found = 1 } END { exit !found }" "$LAB_OUT/figures"; }

host_a() {
  setup_peer_host
  start plain lab-socket-bench plain "$A_IP" 7000
  start relay lab-socket-bench relay "$A_IP" 7001
  start alone lab-socket-bench socket "$A_IP" 7002
  start crowded lab-socket-bench socket "$A_IP" 7003
  for port in {7000..7003}; do must wait_until listening "$port"; done
  # Looking for the peer's answer would take this host's one processor from the servers.
  POLL_SECONDS=10 at_peer lab-socket-bench client "$A_IP" 7000 $ROUNDS | tee "$LAB_OUT/figures"
  check "a round trip takes at most 1.25 times as long" ratio_is round-trip '<=' 1.25
  check "a stream to the server has at least 0.7 of the rate" ratio_is stream-in '>=' 0.7
  check "and so has one from it" ratio_is stream-out '>=' 0.7
  check "READs have at least 0.95 of the throughput" ratio_is read '>=' 0.95
  check "and so have WRITEs" ratio_is write '>=' 0.95
  check "1,000 idle connections make a round trip at most 1.1 times as long" ratio_is beside-idle '<=' 1.1
  dismiss_peer
}
