# shellcheck shell=bash disable=SC2034,SC2154
# The host's default traffic class, a VRF, a peer's new MAC and a route's source count on both back ends as in Linux.

CONFIGFS=/sys/kernel/config/rdma_cm/rxe0 IN_VRF=10.40.0

add_vlan() {
  setup_peer_host
  must modprobe -a 8021q vrf configfs
  must ip link add link eth0 name eth0.40 up type vlan id 40
}

# As NVIDIA's cma_roce_tos does it: the class stays, and nothing shows it.
set_default_class() {
  must mount -t configfs configfs /sys/kernel/config
  must mkdir $CONFIGFS
  echo "$1" >$CONFIGFS/ports/1/default_roce_tos
  must rmdir $CONFIGFS
  must umount /sys/kernel/config
}

transcript() {
  {
    "${launcher[@]}" lab-host-settings class "$A_IP" "$B_IP" &&
      "${launcher[@]}" lab-host-settings resolve $IN_VRF.1 $IN_VRF.2 &&
      "${launcher[@]}" lab-host-settings late-timeout "$A_IP" "$B_IP" &&
      "${launcher[@]}" lab-host-settings peer-moves "$A_IP" "$B_IP" && echo "all done"
  } >"$LAB_OUT/$1" 2>&1
}

is_like_linux() { transcript "$1" && diff -U 4 "$LAB_OUT/linux" "$LAB_OUT/$1" >&2; }

may_register() { setpriv --reuid 1000 --regid 1000 --clear-groups madmux-sim -s "$GUEST_SOCKET" -e "guest a $1"; }

host_a() {
  add_vlan
  must ip link add blue up type vrf table 40
  must ip link set eth0.40 master blue
  add_address $IN_VRF.1 eth0.40
  set_default_class 106
  await serving
  require "Linux's CM runs the cases" transcript linux
  check "with the host's class" file_has "$LAB_OUT/linux" 'class 106'
  BACK_END=kernel switch_to_daemon
  check "through the kernel's CM, the daemon gives the same" is_like_linux kernel-cm
  stop_daemon
  BACK_END=madmux switch_to_daemon --socket-mode 0666
  must modprobe rdma_ucm
  set_default_class 106
  check "and so it does on a device that it holds" is_like_linux held

  add_address "$GUEST_1_IP"
  check "a user may register an address that was added for a guest" wait_until may_register "$GUEST_1_IP"
  must ip route add 203.0.113.0/24 via "$B_IP" src "$GUEST_1_IP"
  check "but not once a route has it as its source" wait_until not may_register "$GUEST_1_IP"
  announce over
}

host_b() {
  add_vlan
  add_address $IN_VRF.2 eth0.40
  lab-host-settings serve >"$LAB_OUT/server" 2>&1 &
  must wait_until listening 7400
  announce serving
  await over
}
