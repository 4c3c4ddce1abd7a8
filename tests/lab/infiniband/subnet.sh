# shellcheck shell=bash disable=SC2034,SC2154
# Both hosts on an InfiniBand subnet, through the made-up adapter hca0.

LAB_INFINIBAND=yes
ADAPTER=/sys/module/lab_adapter/parameters
A_GID=fe80::ab:0:0:1 B_GID=fe80::ab:0:0:2
A_PARTITION_IP=10.1.0.1 B_PARTITION_IP=10.1.0.2

setup_subnet_host() {
  must modprobe -a virtio_net ib_uverbs ib_umad
  echo 0 | tee /proc/sys/net/ipv6/conf/{all,default}/accept_dad >/dev/null
  must ip link set lo up
  must ip link set eth1 mtu 4000 up
  must insmod "$LAB_OUT/adapter.ko" "host=$(host_number)" cable=eth1
  start_ipoib
}

# ib0 has the hosts' usual addresses, and ib0.8001 those of another partition.
start_ipoib() {
  local netdev
  must modprobe -a rdma_ucm ib_ipoib
  must chmod 666 /dev/infiniband/{rdma_cm,uverbs0}
  must ip link set ib0 up
  must ip link add link ib0 name ib0.8001 up type ipoib pkey 0x8001
  add_address "192.0.2.$(host_number)" ib0
  add_address "2001:db8::$(host_number)" ib0
  add_address "10.1.0.$(host_number)" ib0.8001
  for netdev in ib0 ib0.8001; do must wait_until file_has "/sys/class/net/$netdev/carrier" 1; done
}

# `rdma resource` leaves out an AF_IB address.
ucmatose_listens() { [[ $(madmuxctl listeners) =~ tcp:7471 ]]; }

# use_back_end kernel|madmux: IPoIB needs ib_cm, so on a held device it comes after the daemon.
use_back_end() {
  [[ ! -v DAEMON_PID ]] || must stop_daemon
  launcher=(madmux-run --through-daemon) DAEMON_PORTS=(--kernel-cm)
  if [[ $1 == madmux ]]; then
    must wait_until modprobe -r ib_ipoib rdma_ucm rdma_cm ib_cm
    DAEMON_PORTS=(-d hca0)
  fi
  start_daemon --socket-mode 0666
  [[ $1 == kernel ]] || start_ipoib
  must wait_until prints "$A_PARTITION_IP" madmuxctl --json ports
}
