# shellcheck shell=bash disable=SC2034
# Times connections under loss and in storms, on the kernel's CM and under madmux-run in turns, and prints the ratios.

LAB_IN_CI=no LAB_LIMIT=3000 LAB_TIMEOUT=600 LAB_MEMORY=1536

ROUNDS=3 PORT=7471
CASES=(clean loss storm)
# For each connect and each disconnect, so the peer serves at most 100 connections a second.
SLOW_PEER_US=5000

# run NAME PAUSE-US MODE COUNT AT-ONCE: the client runs on host_a, and the server on host_b's kernel CM.
run() {
  pair "$1" host_b host_a "endless lab-storm serve $B_IP $PORT $2" "lab-storm $3 $B_IP $PORT $4 $5" cm_listens $PORT ||
    abort "lab-storm completes in $1"
}

# For longer than a CM waits between two repeats.
is_quiet() {
  local before
  before=$(</sys/class/net/eth0/statistics/tx_packets)
  sleep 8
  (($(</sys/class/net/eth0/statistics/tx_packets) < before + 10))
}

# measure CM ROUND
measure() {
  run "warm-up.$1.$2" 0 connect 16 1
  run "clean.$1.$2" 0 connect 400 16
  must tc qdisc add dev eth0 root netem loss 2%
  run "loss.$1.$2" 0 connect 400 16
  must tc qdisc del dev eth0 root
  run "storm.$1.$2" 0 connect 4000 4000
  must wait_until is_quiet # A storm that has failed leaves the peer repeating for minutes.
  barrier "quiet.$1.$2"
}

# figures NAME COLUMN: of every round, in order of size.
figures() { cat "$LAB_OUT/$1".*.client | cut -d ' ' -f "$2" | sort -n; }
median() { figures "$@" | sed -n "$((ROUNDS / 2 + 1))p"; }

none_failed() { equal "$(figures "$1" 4 | sort -u)" 0; }

drops_nothing() { [[ $(madmuxctl stats) != *send_queue_full* ]]; }

both_hosts() {
  local round
  setup_peer_host
  must modprobe sch_netem
  barrier up
  for ((round = 1; round <= ROUNDS; round++)); do
    measure kernel "$round"
    switch_to_daemon
    measure madmux "$round"
    ((round < ROUNDS)) || run slow.madmux.1 $SLOW_PEER_US hold 10000 10000
    on_a check "round $round: the daemon drops none of the program's MADs" drops_nothing
    on_a switch_to_kernel
  done
}

host_a() {
  local name cm
  both_hosts
  printf '%-6s %-7s %8s %10s %10s  %s\n' case CM seconds 'median ms' 'p99 ms' 'failed in each round'
  for name in "${CASES[@]}"; do
    for cm in kernel madmux; do
      printf '%-6s %-7s %8s %10s %10s  %s\n' "$name" $cm "$(median "$name.$cm" 1)" "$(median "$name.$cm" 2)" \
        "$(median "$name.$cm" 3)" "$(figures "$name.$cm" 4 | xargs)"
    done
    awk -v k="$(median "$name.kernel" 1)" -v m="$(median "$name.madmux" 1)" -v n="$name" \
      'BEGIN { printf "%-6s ratio   %8.2f\n", n, m / k }'
    check "$name: every connection under madmux-run succeeds" none_failed "$name.madmux"
  done
  echo "10,000 connects, and then their disconnects, to a slow peer: $(figures slow.madmux 1) s"
  check "10,000 connects and disconnects to a slow peer succeed" none_failed slow.madmux
}

host_b() { both_hosts; }
