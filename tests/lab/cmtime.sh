# shellcheck shell=bash disable=SC2034
# Times cmtime's 500 connections on the kernel's CM and under madmux-run on each back end, in turns, and prints the ratios.

LAB_IN_CI=no LAB_LIMIT=2400 LAB_TIMEOUT=300 LAB_MEMORY=1536

ROUNDS=5

# The milliseconds of all the steps in a report.
total_ms() { awk -F: 'NF == 2 && $2 + 0 > 0 { total += $2 } END { printf "%.0f\n", total }' "$LAB_OUT/$1.client"; }

median_ms() {
  local round
  for ((round = 1; round <= ROUNDS; round++)); do total_ms "$1.$round"; done | sort -n | sed -n "$((ROUNDS / 2 + 1))p"
}

# measure NAME: the client runs on host_a, and the server on host_b's kernel CM.
measure() {
  pair "$1" host_b host_a "endless cmtime -p 7471" "cmtime -s $B_IP -p 7471 -c 500 -t 100000" cm_listens 7471 &&
    file_has "$LAB_OUT/$1.client" destroy && not file_has "$LAB_OUT/$1.client" 'error|fail' && return
  abort "cmtime completes in $1"
}

both_hosts() {
  local round
  setup_peer_host
  barrier up
  for ((round = 1; round <= ROUNDS; round++)); do
    measure "kernel.$round"
    BACK_END=kernel switch_to_daemon
    measure "kernel-cm.$round"
    on_a must stop_daemon
    switch_to_daemon
    measure "madmux.$round"
    on_a switch_to_kernel
  done
}

host_a() {
  local kernel name time
  both_hosts
  tail -n 9 "$LAB_OUT"/{kernel,madmux,kernel-cm}.$ROUNDS.client
  kernel=$(median_ms kernel)
  for name in madmux kernel-cm; do
    time=$(median_ms $name)
    awk -v k="$kernel" -v m="$time" -v n=$name 'BEGIN { printf "median: kernel %d ms, %s %d ms, ratio %.2f\n", k, n, m, m / k }'
    check "the reports of the kernel and of $name have times" test "$kernel" -gt 0 -a "$time" -gt 0
  done
}

host_b() { both_hosts; }
