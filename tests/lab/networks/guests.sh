# shellcheck shell=bash
# Guests on the network of network.sh: where their addresses go, and the class of their MADs.

GUEST_LINK=fe80::5054:ff:fe12:3456

placed_guests() {
  local before
  before=$(mads_on_cable | wc -l)
  start_sim vlan "guest g $GUEST_LINK; await $EVENTS/address; g register 198.51.100.130
    g send REQ from=198.51.100.130 to=198.51.100.2 traffic_class=104 every=1; g expect REJ reason=8; say reached
    await $EVENTS/leave"
  check "a guest's link-local address starts on the port's netdev" wait_until has_address "$GUEST_LINK" trunk
  announce address
  check "its next address goes on the VLAN that has the subnet" wait_until has_address 198.51.100.130 vlan100
  check "the link-local one follows" wait_until has_address "$GUEST_LINK" vlan100
  check "and has left the bond" not has_address "$GUEST_LINK" trunk
  check "the guest reaches the peer" sim_says vlan reached
  mads_on_cable | tail -n +$((before + 1)) >"$LAB_OUT/guest.wire"
  check "its MADs are on the VLAN, in its connection's class" file_has "$LAB_OUT/guest.wire" 'vlan 100.*tos 0x68.*198.51.100.130 >'

  start_sim others "guest b 203.0.113.130; guest n 172.16.0.9; guest x 172.17.0.9; await $EVENTS/leave"
  check "an address goes on the bridge that has its subnet" wait_until has_address 203.0.113.130 br0
  check "or on the netdev that the config names" wait_until has_address 172.16.0.9 vlan100
  check "a named netdev that is not above the port is an error" daemon_says 'not adding 172.17.0.9: lo does not exist or is not stacked on trunk'
  announce leave
  must sim_ends vlan
  must sim_ends others
  check "they go with their guests" wait_until not prints '\.130/|172\.16|3456' ip address
}

full_table() {
  must ip -batch - < <(printf 'address add 10.7.0.%d/32 dev trunk\n' {0..255})
  must wait_until prints '"gid_table_full": *true' madmuxctl --json ports
  start_sim crowded "guest g 192.0.2.130; await $EVENTS/room; g send REQ to=192.0.2.2 every=1; g expect REJ reason=8"
  check "a full GID table is an error that says so" daemon_says 'error: not adding 192.0.2.130: the GID table of rxe0-1 is full'
  check "doctor says so too" fails_with 'problem +the GID table of rxe0-1 is full' madmuxctl doctor
  must ip -4 address flush dev trunk to 10.7.0.0/24
  check "the address is added once there is room" wait_until has_address 192.0.2.130 trunk
  announce room
  check "and works" sim_ends crowded
}

# The container's netdev has the name of one of the host's.
container() {
  must modprobe "$1"
  must ip -batch - <<<"netns add $1
    link add inner link trunk type $1
    link set inner netns $1 name vlan100"
  must ip -n "$1" -batch - <<<"address add $2/24 dev vlan100
    link set vlan100 up"
  must wait_until prints "$2" madmuxctl --json ports
  check "a program on a container's $1 is refused" \
    fails_with 'ADDR_ERROR, status -19' nsenter "--net=/run/netns/$1" madmux-run lab-hold connect 192.0.2.2 7000 1
  check "and libmadmux names the cause" \
    fails_with 'another network namespace' nsenter "--net=/run/netns/$1" echo-client 192.0.2.2 7000 </dev/null
  check "and doctor" prints 'another network namespace' bash -c 'madmuxctl doctor; true'
  must ip -n "$1" link delete vlan100
}
