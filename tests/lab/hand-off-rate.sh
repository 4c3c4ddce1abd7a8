# shellcheck shell=bash disable=SC2034,SC2119
# Times the hand-off of a librdmacm listener with no daemon and on each back end.

LAB_IN_CI=no

# measure PATH: the median of five turns.
measure() {
  local round
  for round in {1..5}; do "${launcher[@]}" lab-hand-off-rate "$A_IP" $((7000 + round)) 500; done >"$LAB_OUT/times"
  check "$1: every turn completes" equal "$(wc -l <"$LAB_OUT/times")" 5
  echo "$1: $(sort -n "$LAB_OUT/times" | sed -n 3p) us for each"
}

host_a() {
  setup_peer_host
  launcher=(madmux-run)
  measure "no daemon"
  BACK_END=kernel switch_to_daemon
  measure "--kernel-cm"
  must stop_daemon
  switch_to_daemon
  measure "a held device"
}
