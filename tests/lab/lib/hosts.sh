# shellcheck shell=bash disable=SC2034
# Network and RDMA set-up of the two hosts.

A_IP=192.0.2.1 A_IP6=2001:db8::1 A_SECOND_IP=198.51.100.1
B_IP=192.0.2.2 B_IP6=2001:db8::2 B_SECOND_IP=198.51.100.2

host_number() { if [[ $LAB_ROLE == host_a ]]; then echo 1; else echo 2; fi; }

# add_address ADDRESS [NETDEV]
add_address() {
  local length=24
  [[ $1 != *:* ]] || length=64
  must ip address add "$1/$length" dev "${2:-eth0}"
}

load_soft_roce() {
  [[ $(</proc/sys/kernel/osrelease) != 6.* ]] || must modprobe crc32_generic
  must modprobe -a virtio_net rdma_rxe
}

# rxe0 on eth0, with the host's addresses, and neither ib_umad nor ib_cm.
setup_host() {
  load_soft_roce
  echo 0 | tee /proc/sys/net/ipv6/conf/{all,eth0,eth1}/accept_dad >/dev/null
  echo 1 >/proc/sys/net/ipv6/conf/all/keep_addr_on_down
  must ip link set lo up
  must ip link set eth0 up
  add_address "192.0.2.$(host_number)"
  add_address "2001:db8::$(host_number)"
  add_device rxe0 eth0
}

setup_daemon_host() { setup_host && must modprobe ib_umad; }
setup_peer_host() { setup_host && must modprobe rdma_ucm; }

# rxe1 on eth1, a second cable between the hosts.
add_second_device() {
  must ip link set eth1 up
  add_address "198.51.100.$(host_number)" eth1
  add_device rxe1 eth1
}

# add_device DEVICE NETDEV
add_device() {
  must rdma link add "$1" type rxe netdev "$2"
  must wait_until file_has "/sys/class/infiniband/$1/ports/1/state" ACTIVE
}

# listening PORT: the kernel's CM has a listener on it.
listening() { [[ $(rdma resource show cm_id) =~ state\ LISTEN[^$'\n']*:$1\  ]]; }

# has_address ADDRESS [NETDEV]
has_address() { [[ -n $(ip -o address show dev "${2:-eth0}" to "$1") ]]; }

# gid_index REGEX [DEVICE]: prints where the port's table has that GID, as sysfs writes it. Fails if nowhere.
gid_index() {
  local index gid
  for index in {0..15}; do
    read -r gid <"/sys/class/infiniband/${2:-rxe0}/ports/1/gids/$index" && [[ $gid =~ $1 ]] && echo "$index" && return
  done 2>/dev/null
}
