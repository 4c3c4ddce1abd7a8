# shellcheck shell=bash disable=SC2034,SC2119
# Hand-off with no daemon: on Soft-RoCE, and on Soft-iWARP in a container, where a daemon of its own also runs.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_REPO/tests/lab/library/helpers.sh"
# shellcheck source=tests/lab/direct/cases.sh
source "$LAB_REPO/tests/lab/direct/cases.sh"

LAB_LINUX=6.1 LAB_IWARP=yes LAB_LIMIT=1200
POD_IP=192.0.2.50

host_a() {
  setup_host
  check "a program under madmux-run has the kernel load its CM" madmux-run lab-hand-off "$A_IP" 7900 real_device
  install_for_all
  try_cases RoCE "$A_IP" "${ROCE_CASES[@]}" "${DIRECT_CASES[@]}"
  serves_clients RoCE "$A_IP" 100
  beside_the_default_daemon
  in_a_container
  dismiss_peer
}

beside_the_default_daemon() {
  local daemon=(env MADMUX_THROUGH_DAEMON=1) kernel=(env -u MADMUX_THROUGH_DAEMON)
  DAEMON_PORTS=(--kernel-cm)
  start_daemon
  try_cases "beside a daemon that holds nothing" "$A_IP" real_device
  check "the daemon's program cannot import from a direct one, and nothing is lost" \
    madmux-run lab-hand-off "$A_IP" 7910 give "${daemon[@]}" lab-hand-off "$A_IP" 0 refuse
  check "nor the other way round" \
    madmux-run --through-daemon lab-hand-off "$A_IP" 7920 give "${kernel[@]}" lab-hand-off "$A_IP" 0 refuse
  place=("${daemon[@]}")
  try_cases "through the daemon" "$A_IP" listener_keeps_its_backlog forked_worker
  place=()
  must stop_daemon
}

in_a_container() {
  load_soft_iwarp
  must at_peer switch_to_iwarp
  must modprobe macvlan
  must ip netns add pod
  must ip link add pod0 link eth0 netns pod up type macvlan mode bridge
  must ip -n pod address add $POD_IP/24 dev pod0
  must ip -n pod link set lo up
  place=(ip netns exec pod)
  must "${place[@]}" tc qdisc add dev lo root netem delay 20ms # as load_soft_iwarp explains
  must "${place[@]}" rdma link add siw0 type siw netdev pod0
  open_devices
  serves_clients "iWARP in a container" $POD_IP 100
  try_cases "iWARP in a container" $POD_IP "${COMMON_CASES[@]}"
  daemon_in_container iWARP siw0 $POD_IP
}
