# shellcheck shell=bash disable=SC2034
# A real guest, whose addresses the daemon manages, moves data with another host across a VLAN.
LAB_GUESTS=yes LAB_MEMORY=1536 LAB_LIMIT=2400 LAB_TIMEOUT=300 LAB_IN_CI=no

host_a() { play_parts boot data; }
host_b() { play_parts boot data; }
guest_1() { play_parts boot data; }

move_to_vlan() {
  must modprobe 8021q
  must ip -batch - <<<"address flush dev eth0 scope global
    link add eth0.100 link eth0 up type vlan id 100
    address add $(ip_of "$LAB_ROLE")/24 dev eth0.100"
}

boot_host_a() {
  setup_daemon_host
  move_to_vlan
  start_daemon --manage-addresses "$GUEST_PREFIXES"
  start_guest 1
  await_guest guest_1.ready
  require "the daemon adds the guest's address to the VLAN" wait_until has_address "$GUEST_1_IP" eth0.100
  require "and its link-local address" wait_until has_address "$GUEST_1_LINK_LOCAL" eth0.100
}
boot_host_b() { setup_peer_host && move_to_vlan; }
boot_guest_1() { setup_guest; }

data_guest_1() {
  await peer-serves
  check "the guest connects, and receives the peer's every byte" completes lab-exchange connect "$B_IP" 7000
  check "the guest accepts, and does so again" serve guest-serves 7001 lab-exchange accept "$GUEST_1_IP" 7001
}
data_host_b() {
  check "the peer accepts, and receives the guest's every byte" serve peer-serves 7000 lab-exchange accept "$B_IP" 7000
  await guest-serves
  check "the peer connects, and does so again" completes lab-exchange connect "$GUEST_1_IP" 7001
  check "the data crossed the VLAN" prints "$GUEST_1_IP" on_cable "vlan 100 and src host $GUEST_1_IP and $ROCE_ACK"
  check "and nothing went beside it" equal "$(on_cable 'udp dst port 4791')" ''
}
