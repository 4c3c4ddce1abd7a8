# shellcheck shell=bash disable=SC2034
# Real guests: QEMU with pvrdma, running inside host_a. The scenario sets LAB_GUESTS=yes.

GUEST_1_IP=192.0.2.129 GUEST_2_IP=192.0.2.130
GUEST_1_LINK_LOCAL=fe80::5054:ff:fe00:1001 GUEST_2_LINK_LOCAL=fe80::5054:ff:fe00:1002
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
    -device pvrdma,addr=10.1,ibdev=rxe0,netdev=eth0,mad-chardev=mads,dev-caps-max-ah=4096 \
    >"$LAB_OUT/guest_$1.qemu.log" 2>&1 &
  GUEST_PID=$!
}

# await_guest EVENT: like await, but ends the scenario if the QEMU that was started last has ended.
await_guest() {
  until announced "$1"; do
    ! announced aborted || exit 1
    ! exited "$GUEST_PID" || announced "$1" || abort "QEMU runs until '$1'; see guest_*.log"
    pause 0.5
  done
}

guest_is_connected() { [[ -n $(ss -Hx state established src "$GUEST_SOCKET") ]]; }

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
  announce "$LAB_ROLE.ready"
}

# In a guest that will not reach the end of its function, where the kernel's health is checked.
wait_to_be_killed() {
  check_kernel_health
  announce "$LAB_ROLE.waits"
  await never
}

# play_parts PART...: runs PART_ROLE for each part in which this machine plays. A part starts when every
# machine that played in the one before has finished it.
play_parts() {
  local part role
  for part; do
    if declare -F "${part}_$LAB_ROLE" >/dev/null; then
      "${part}_$LAB_ROLE"
      announce "$part.$LAB_ROLE"
    fi
    [[ $part != "${*: -1}" ]] || return 0
    for role in host_a host_b guest_1 guest_2; do
      declare -F "${part}_$role" >/dev/null || continue
      if [[ $LAB_ROLE == host_a ]]; then await_guest "$part.$role"; else await "$part.$role"; fi
    done
  done
}

# completes COMMAND...: it ends in time, with status 0.
completes() {
  "$@" &
  succeeds $!
}

# serve EVENT PORT COMMAND...: like completes, and announces EVENT once COMMAND listens on PORT.
serve() {
  "${@:3}" &
  must wait_until listening "$2"
  announce "$1"
  succeeds $!
}

# on_cable [OPTION...] FILTER: the packets so far, with the times at which they passed host_b.
on_cable() { tcpdump -Z root -nqtt -r "$LAB_OUT/host_b.pcap" "$@" 2>/dev/null; }
# RoCE v2 has its op code first in the UDP payload. A MAD (op code 0x64) has its attribute 36 bytes on.
ROCE_ACK='udp dst port 4791 and udp[8] = 0x11 and udp[20] & 0xe0 = 0'
CM_DREQ='(udp dst port 4791 and udp[8] = 0x64 and udp[44:2] = 0x15)'
