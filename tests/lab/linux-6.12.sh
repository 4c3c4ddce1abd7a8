# shellcheck shell=bash disable=SC2034
# On Linux 6.12 too, madmux-run gives the kernel's paths, QP attributes, events and classes.

LAB_LINUX=6.12 LAB_TIMEOUT=300
# shellcheck source=tests/lab/networks/network.sh
source "$LAB_HERE/networks/network.sh"

host_a() {
  require "the hosts run Linux 6.12" prints '^6\.12\.' uname -r
  host_b
  compare_handshakes
}

host_b() {
  prepare_host
  build_network
  must modprobe rdma_ucm
  barrier kernel
  handshakes kernel
  switch_to_daemon -d bridge0
  barrier madmux
  handshakes madmux
}
