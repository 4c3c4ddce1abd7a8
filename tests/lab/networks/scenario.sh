# shellcheck shell=bash disable=SC2034,SC2154
# On a VLAN over a bond, a bridge and routing rules, madmux-run gives the kernel's paths, events and classes on either back end.

LAB_LIMIT=1800 LAB_TIMEOUT=300
# shellcheck source=tests/lab/networks/network.sh
source "$LAB_HERE/network.sh"
# shellcheck source=tests/lab/networks/guests.sh
source "$LAB_HERE/guests.sh"

CONFIG=/run/madmuxd.json CONFIGFS=/sys/kernel/config/rdma_cm/rxe0

# write_config TOS
write_config() {
  echo '{"roce": [{"ports": ["rxe0"], "default_tos": '"$1"'}],
    "manage_addresses": ["192.0.2.128/25", "198.51.100.128/25", "203.0.113.128/25", "fe80::/64",
      {"prefix": "172.16.0.0/24", "netdev": "vlan100"}, {"prefix": "172.17.0.0/24", "netdev": "lo"}]}' >$CONFIG
}

# daemon_sees REGEX: waits until its ports show that, if there is a daemon.
daemon_sees() { ((${#launcher[@]} == 0)) || must wait_until ports_show "$1"; }
ports_show() { [[ $(madmuxctl --json ports | tr -d ' \n') =~ $1 ]]; }

set_default_tos() {
  must mkdir -p $CONFIGFS
  echo "$1" >$CONFIGFS/ports/1/default_roce_tos
}

with_traffic_classes() {
  must tc qdisc add dev trunk root mqprio num_tc 3 map 1 0 2 0 0 0 2 0 queues 1@0 1@1 1@2 hw 0
  daemon_sees '\[1,2,2,0\]'
  run_part paths "$1-classes"
  must tc qdisc delete dev trunk root
  daemon_sees '\[1,3,6,4\]'
}

# madmux cannot read these, as it cannot those of a driver's DCB, and asks the kernel's CM.
with_hidden_classes() {
  must tc qdisc add dev trunk root taprio num_tc 3 map 2 0 1 0 0 0 1 0 queues 1@0 1@1 1@2 \
    base-time 0 sched-entry S 07 1000000000 clockid CLOCK_TAI
  run_part paths "$1-hidden"
  must tc qdisc delete dev trunk root
}

outlast_host_a() {
  await "$1.accepts"
  "${launcher[@]}" lab-networks outlast 1 2 >"$LAB_OUT/$1.outlast" 2>&1 &
  local program=$!
  must wait_until file_has "$LAB_OUT/$1.outlast" holding
  must ip address delete 198.51.100.1/24 dev vlan100
  must wait_until not gid_index c633:6401 >/dev/null
  ((${#launcher[@]} == 0)) || must wait_until not ports_show '198\.51\.100\.1"'
  add_vlan_address
  must ip link set trunk type bond active_slave eth1
  daemon_sees '198\.51\.100\.1"'
  kill -USR1 $program
  must wait_until file_has "$LAB_OUT/$1.outlast" 'ready for the peer'
  announce "$1.failed-over"
  succeeds $program
  sed -i -E 's/ qp [0-9]+//' "$LAB_OUT/$1.outlast" # lab-hold makes up its QP numbers
  await "$1.called"
}

outlast_host_b() {
  hold "$1-bond" accept 192.0.2.2 7310 1
  hold "$1-vlan" accept 198.51.100.2 7311 1
  must wait_until listening 7310
  must wait_until listening 7311
  announce "$1.accepts"
  await "$1.failed-over"
  must ip neighbour flush all
  kill "${holder_pids[$1-bond]}" "${holder_pids[$1-vlan]}"
  hold "$1-bond-call" connect 192.0.2.1 7300 1
  hold "$1-vlan-call" connect 198.51.100.1 7300 1
  check "$1: the peer reaches the bond's listener after the failover" holder_says "$1-bond-call" 'established 1'
  check "$1: and the VLAN's, whose address was away" holder_says "$1-vlan-call" 'established 1'
  announce "$1.called"
}

# An image that lsinitramfs can list, with these files.
fake_initramfs() {
  mkdir -p /run/image /boot
  (cd /run/image && mkdir -p "${@%/*}" && touch "$@" && find . | cpio --quiet -o -H newc | gzip) >"/boot/initrd.img-$(uname -r)"
}

doctor_finds_the_initramfs() {
  must modprobe ib_umad
  fake_initramfs lib/modules/ib_cm.ko
  check "doctor has nothing to unload on a host where nobody has asked for a port" silent_on 'rmmod|initramfs'
  require "and says how to ask" finds note cm_class 'Only guests need'
  check "it then finds ib_cm in the initramfs" fails_with 'initrd.img.* has ib_cm.*initramfs-tools-hook' bash -c "$FIX"
  fake_initramfs etc/modprobe.d/madmux-no-ib-cm.conf
  check "and names the other causes once it is kept off there" fails_with 'the device appeared later' bash -c "$FIX"
}

on_the_kernel() {
  handshakes kernel
  run_part ports kernel
  with_traffic_classes kernel
  with_hidden_classes kernel
  set_default_tos 104
  run_part paths kernel-default
  rmdir $CONFIGFS
  doctor_finds_the_initramfs
}

default_tos() {
  write_config 104
  kill -HUP "$DAEMON_PID"
  daemon_sees '"default_tos":104'
  run_part paths madmux-default
  check "the config's default TOS acts as Linux's does" same -default.paths
  check "which is on IDs that set none" file_has "$LAB_OUT/madmux-default.paths" $'\na VLAN\n([^\n]*\n){6}[^\n]*class 104 sl 3'
  write_config 32
  kill -HUP "$DAEMON_PID"
  must modprobe rdma_cm
  set_default_tos 104
  must wait_until daemon_said '(reloaded the settings.*){2}'
  daemon_sees '"default_tos":104'
  run_part paths madmux-default
  check "default_roce_tos counts where it exists, in place of the config's" same -default.paths
  set_default_tos 0
  rmdir $CONFIGFS
  write_config 0
  kill -HUP "$DAEMON_PID"
  daemon_sees '"port":"rxe0-1"[^[]*"default_tos":0'
}

on_the_daemon() {
  handshakes madmux
  compare_handshakes
  run_part ports madmux
  check "unbound IDs get source ports of their own" same .ports
  with_traffic_classes madmux
  check "a netdev's traffic classes give the SL" same -classes.paths
  default_tos
  must modprobe rdma_ucm
  with_hidden_classes madmux
  must rmmod rdma_ucm
  check "so do those of taprio" same -hidden.paths
  check "which are not the VLAN's own" file_has "$LAB_OUT/madmux-hidden.paths" 'class 104 sl 1'
  check "the daemon has had nothing to warn of" not daemon_said 'warning|error'
  placed_guests
  container macvlan 192.0.2.50
  container ipvlan 192.0.2.51
  check "the daemon's log names that cause too" daemon_said 'another network namespace'
  full_table
}

through_the_kernel() {
  local SUBJECT=kernel-cm BACK_END=kernel launcher=()
  switch_to_daemon
  barrier kernel-cm
  handshakes kernel-cm
  compare_handshakes
  run_part ports kernel-cm
  check "kernel-cm: unbound IDs get source ports of their own" same .ports
  with_traffic_classes kernel-cm
  check "kernel-cm: a netdev's traffic classes give the SL" same -classes.paths
  with_hidden_classes kernel-cm
  check "kernel-cm: so do those of taprio" same -hidden.paths
  set_default_tos 104
  daemon_sees '"default_tos":104'
  run_part paths kernel-cm-default
  check "kernel-cm: the host's default TOS counts" same -default.paths
  set_default_tos 0
  daemon_sees '"port":"rxe0-1"[^[]*"default_tos":0'
  rmdir $CONFIGFS
  outlast_host_a kernel-cm
  check "kernel-cm: listeners and connections outlast an address's absence and a failover" same .outlast
  must stop_daemon
}

host_a() {
  prepare_host
  build_network
  must modprobe rdma_ucm
  barrier kernel
  on_the_kernel
  set_default_tos 0
  rmdir $CONFIGFS
  outlast_host_a kernel
  remove_network
  build_network
  through_the_kernel
  remove_network
  build_network
  write_config 0
  switch_to_daemon -d bridge0 --config $CONFIG
  barrier madmux
  on_the_daemon
  outlast_host_a madmux
  check "listeners and connections outlast an address's absence and a failover, with the kernel's events" same .outlast
}

host_b() {
  local name
  prepare_host
  build_network
  must modprobe rdma_ucm
  for name in kernel kernel-cm madmux; do
    barrier $name
    must ip neighbour flush all
    handshakes $name
    outlast_host_b $name
  done
}
