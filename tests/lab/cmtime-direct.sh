# shellcheck shell=bash disable=SC2034
# Times cmtime's 500 connections with and without madmux-run where no daemon holds a device, and prints the ratios.
# shellcheck source=tests/lab/cmtime.sh
source "$LAB_HERE/cmtime.sh"

ROUNDS=15

# measure_both SITUATION ROUND: which goes first changes with each round.
measure_both() {
  local way ways=(plain run)
  (($2 % 2)) || ways=(run plain)
  for way in "${ways[@]}"; do
    launcher=()
    [[ $way == plain || $LAB_ROLE != host_a ]] || launcher=(madmux-run)
    measure "$1-$way.$2"
  done
}

both_hosts() {
  local round
  setup_peer_host
  barrier up
  for ((round = 1; round <= ROUNDS; round++)); do measure_both no-daemon $round; done
  BACK_END=kernel switch_to_daemon
  for ((round = 1; round <= ROUNDS; round++)); do measure_both default-daemon $round; done
}

host_a() {
  local situation plain run
  both_hosts
  for situation in no-daemon default-daemon; do
    plain=$(median_ms $situation-plain) run=$(median_ms $situation-run)
    awk -v p="$plain" -v r="$run" -v s=$situation 'BEGIN { printf "median, %s: plain %d ms, madmux-run %d ms, ratio %.3f\n", s, p, r, r / p }'
    check "$situation: madmux-run takes at most 1.05 times as long" test "$run" -gt 0 -a $((run * 100)) -le $((plain * 105))
  done
}
