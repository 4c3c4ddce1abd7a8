# shellcheck shell=bash disable=SC2034
# Real guests: QEMU with pvrdma, running inside host_a. The scenario sets LAB_GUESTS=yes.

GUEST_1_IP=192.0.2.129 GUEST_2_IP=192.0.2.130
# The guests' IPv4 and link-local addresses, for --manage-addresses.
GUEST_PREFIXES=192.0.2.128/25,fe80::/64

# start_guest NUMBER [CHARDEV-OPTIONS]: boots a guest that runs the function guest_NUMBER. Sets GUEST_PID.
start_guest() {
  local arguments
  vm_arguments arguments "guest_$1" /run/machine "$LAB_OUT"
  qemu-system-x86_64 "${arguments[@]}" -m 320 \
    -object memory-backend-ram,id=memory,size=320M,share=on -numa node,memdev=memory \
    -netdev hubport,id=net,hubid=0 \
    -device "vmxnet3,netdev=net,addr=10.0,multifunction=on,mac=52:54:00:00:10:0$1" \
    -chardev "socket,id=mads,path=$GUEST_SOCKET${2:+,$2}" \
    -device pvrdma,addr=10.1,ibdev=rxe0,netdev=eth0,mad-chardev=mads >"$LAB_OUT/guest_$1.qemu.log" 2>&1 &
  GUEST_PID=$!
}

# In a guest. Its Ethernet leads nowhere (RDMA goes through the host's device), so its neighbours are fixed.
setup_guest() {
  must modprobe -a vmxnet3 rdma_ucm
  must insmod "$LAB_KERNEL/vmw_pvrdma.ko"
  echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
  must ip -batch - <<COMMANDS
link set lo up
link set eth0 up
address add 192.0.2.$((128 + ${LAB_ROLE#guest_}))/24 dev eth0
neighbour add $A_IP lladdr 52:54:00:00:00:01 dev eth0
neighbour add $B_IP lladdr 52:54:00:00:00:02 dev eth0
neighbour add $GUEST_1_IP lladdr 52:54:00:00:10:01 dev eth0
neighbour add $GUEST_2_IP lladdr 52:54:00:00:10:02 dev eth0
COMMANDS
}
