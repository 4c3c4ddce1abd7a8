# shellcheck shell=bash disable=SC2034,SC2154
# One program's good and bad librdmacm calls give the same results on the kernel's CM and under madmux-run, on either back end and without a daemon.
# shellcheck source=tests/lab/run-differential/transcripts.sh
source "$LAB_HERE/transcripts.sh"

LAB_LIMIT=1500 LAB_TIMEOUT=400

# The addresses that cases.hpp names.
set_up() {
  setup_peer_host
  must ip neighbour add 192.0.2.77 lladdr 52:54:00:00:00:77 dev eth0
  must ip link set eth1 up
  add_address 198.51.100.9 eth1
  barrier up
}

# With no daemon, where the preload only looks on.
direct() {
  local launcher=(madmux-run)
  single alone direct host_b
  check "with no daemon: calls with no peer" same kernel.alone direct.alone
  with_restarts habits direct
  check "with no daemon: the habits of daemons" same kernel.habits direct.habits
  paired direct host_a host_a
  await local-baseline
  check "with no daemon: the server" same kernel-local.server direct.server
  check "with no daemon: the client" same kernel-local.client direct.client
}

# through_daemon NAME TITLE
through_daemon() {
  single silent "$1" host_b &
  local silent=$!

  single alone "$1" host_b
  check "$2: calls with no peer, the event descriptor, raw commands and multicast" same kernel.alone "$1.alone"
  paired "$1-server" host_a host_b
  check "$2: the server, against the kernel's CM" same kernel.server "$1-server.server"
  check "$2: what the kernel's client sees of it" same kernel.client "$1-server.client"
  paired "$1-client" host_b host_a
  check "$2: the client, against the kernel's CM" same kernel.client "$1-client.client"
  check "$2: what the kernel's server sees of it" same kernel.server "$1-client.server"
  paired "$1-local" host_a host_a
  await baselines
  check "$2: the server, with both ends on one host" same kernel-local.server "$1-local.server"
  check "$2: the client, with both ends on one host" same kernel-local.client "$1-local.client"
  succeeds $silent
  check "$2: a peer that never answers" same kernel.silent "$1.silent"
  with_restarts habits "$1"
  check "$2: the habits of daemons" same kernel.habits "$1.habits"
}

through_kernel_back_end() {
  local BACK_END=kernel DAEMON_PORTS=(--kernel-cm) launcher=()
  switch_to_daemon --socket-mode 0666
  through_daemon madmux-kernel --kernel-cm
  must stop_daemon
}

host_a() {
  set_up
  single alone kernel host_b
  must chmod 666 /dev/infiniband/{rdma_cm,uverbs0}
  with_restarts habits kernel
  paired kernel host_a host_b
  direct
  through_kernel_back_end
  switch_to_daemon --socket-mode 0666
  through_daemon madmux "a held device"
  check "the kernel's CM stayed unloaded" kernel_cm_is_absent
}

host_b() {
  set_up
  single silent kernel host_a &
  local silent=$!
  paired kernel host_a host_b
  paired kernel-local host_b host_b
  announce local-baseline
  paired madmux-kernel-server host_a host_b
  paired madmux-kernel-client host_b host_a
  succeeds $silent
  announce baselines
  paired madmux-server host_a host_b
  paired madmux-client host_b host_a
}
