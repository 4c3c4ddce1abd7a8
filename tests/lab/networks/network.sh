# shellcheck shell=bash disable=SC2154
# The network of these scenarios. N is the host's number, and M the other's.
#
#   trunk    192.0.2.N      eth0 and eth1: an active-backup bond on host_a; a bridge, as its switch, on host_b. rxe0
#   vlan100  198.51.100.N   with an egress map, an MTU and an IPv6 hop limit of its own
#   br0      203.0.113.N    a bridge over VLAN 200, for its SL. Soft-RoCE drops what comes in that way
#   br1      172.20.0.N     a bridge over a tunnel, which it does hear. bridge0
#   10.9.M.1, 10.8.M.1      behind the other host, in tables that only a rule for a source or an interface leads to

prepare_host() {
  local n m
  n=$(host_number) m=$((3 - n))
  load_soft_roce
  must modprobe -a 8021q bridge vxlan configfs sch_mqprio sch_taprio
  must modprobe bonding max_bonds=0
  must mount -t configfs configfs /sys/kernel/config
  echo 0 | tee /proc/sys/net/ipv6/conf/{all,default}/accept_dad >/dev/null
  must ip -batch - <<<"link set lo up
    rule add from 198.51.100.$n table 100
    rule add oif vlan100 table 101
    link add br1 up type bridge
    link add tunnel master br1 up type vxlan id 1 remote 192.0.2.$m dstport 4789
    address add 172.20.0.$n/24 dev br1"
  must ip -6 rule add from "2001:db8:100::$n" table 100
  add_device bridge0 br1
}

build_network() {
  local n m trunk=bridge
  n=$(host_number) m=$((3 - n))
  # The bond takes its active port's MAC, which is when Linux reports a failover.
  [[ $LAB_ROLE != host_a ]] || trunk="bond mode active-backup miimon 100 fail_over_mac active"
  must ip -batch - <<COMMANDS
link add trunk type $trunk
link set eth0 down
link set eth1 down
link set eth0 mtu 4500 master trunk
link set eth1 mtu 4500 master trunk
link set eth0 up
link set eth1 up
link set trunk mtu 4500 up
link add vlan100 link trunk mtu 2500 up type vlan id 100 egress-qos-map 0:1 2:3 4:4 6:6
link add br0 type bridge
link add vlan200 link trunk master br0 up type vlan id 200 egress-qos-map 2:5
link set br0 up
address add 192.0.2.$n/24 dev trunk
address add 203.0.113.$n/24 dev br0
address add 10.9.$n.1/32 dev vlan100
address add 10.8.$n.1/32 dev vlan100
address add 2001:db8:100::$n/64 dev vlan100
address add 2001:db8:9:$n::1/128 dev vlan100 preferred_lft 0
route add 2001:db8:9:$m::/64 via 2001:db8:100::$m table 100
COMMANDS
  add_vlan_address
  echo 47 >/proc/sys/net/ipv6/conf/vlan100/hop_limit
  add_device rxe0 trunk
  must wait_until has_address "fe80::5054:ff:fe00:$n" vlan100
}

add_vlan_address() {
  local n m
  n=$(host_number) m=$((3 - n))
  must ip -batch - <<<"address add 198.51.100.$n/24 dev vlan100
    route replace 10.9.$m.0/24 via 198.51.100.$m table 100 hoplimit 33
    route replace 10.8.$m.0/24 via 198.51.100.$m table 101"
}

remove_network() {
  must rdma link delete rxe0
  must ip -batch - <<<"link delete br0
    link delete trunk"
}

# run_part PART NAME: its transcript goes to NAME.PART.
run_part() { "${launcher[@]}" lab-networks "$1" "$(host_number)" $((3 - $(host_number))) >"$LAB_OUT/$2.$1" 2>&1; }

# One line for each MAD from host_a so far: its VLAN and priority, class, hop limit and addresses.
mads_on_cable() {
  tcpdump -Z root -ntev -r "$LAB_OUT/host_b.pcap" \
    'ether src 52:54:00:00:00:01 and (udp dst port 4791 or (vlan and udp dst port 4791))' 2>/dev/null |
    sed -zE 's/\n +/ /g; s/(52:54[^,]*|ethertype [^,]*|id [0-9]+|offset 0|flags [^,]*), //g; s/\.[0-9]+ > / > /g; s/\.4791:[^\n]*//g'
}

# handshakes NAME: host_a is the server of every case, and then the client. Both hosts call it.
handshakes() {
  local before
  before=$(on_a mads_on_cable | wc -l)
  pair "$1-serves" host_a host_b "lab-networks server 1 2" "lab-networks client 2 1" cm_listens 7299
  pair "$1-calls" host_b host_a "lab-networks server 2 1" "lab-networks client 1 2" cm_listens 7299
  [[ $LAB_ROLE != host_a ]] || { mads_on_cable | tail -n +$((before + 1)) | sort -u && echo "done"; } >"$LAB_OUT/$1.wire"
}

SUBJECT=madmux # or kernel-cm: the daemon's back end

# same SUFFIX: the transcript under madmux-run is the kernel's, which is complete.
same() { file_has "$LAB_OUT/kernel$1" $'\ndone$' && diff -U 6 "$LAB_OUT/kernel$1" "$LAB_OUT/$SUBJECT$1" >&2; }

compare_handshakes() {
  check "$SUBJECT: a server gets the kernel's paths, QP attributes and events" same -serves.server
  check "$SUBJECT: and its client sees no difference" same -serves.client
  check "$SUBJECT: a client gets the kernel's" same -calls.client
  check "$SUBJECT: and its server sees no difference" same -calls.server
  check "$SUBJECT: the kernel gives TOS 104 on the VLAN the SL of its egress map" file_has "$LAB_OUT/kernel-calls.client" 'class 104 sl 3'
  check "$SUBJECT: MADs have the kernel's VLAN, class and hop limit on the wire" same .wire
  check "$SUBJECT: which for that TOS is 0x68" file_has "$LAB_OUT/$SUBJECT.wire" $'vlan 100[^\n]*tos 0x68, ttl 33'
}
