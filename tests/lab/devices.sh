# shellcheck shell=bash
# Devices and links come and go under one daemon, whose guests stay registered and keep their connections.

MANAGED=192.0.2.128/25,198.51.100.128/25,fe80::/64
GUEST_IP=192.0.2.130 GUEST_LINK=fe80::5054:ff:fe12:3456 SECOND_GUEST_IP=198.51.100.130
PEER_LINK=fe80::5054:ff:fe00:2
INSTANCE=lab # so that the second daemon finds what the first has saved
SECOND_SOCKET=/var/run/rdmacm-mux-rxe1-1

# A script in which g's REQ is refused by the other host's kernel, which shows that MADs pass both ways.
probe() { echo "g.probe send REQ to=$1 every=1; g.probe expect REJ reason=8"; }
reaches_peer_on_rxe1() { play second "guest g $SECOND_GUEST_IP; $(probe "$B_SECOND_IP")" --socket "$SECOND_SOCKET"; }
log_lines() { grep -c -- "$1" "$DAEMON_LOG"; }
descriptors_of_removed_devices() { [[ $(find "/proc/$DAEMON_PID/fd" -lname '*umad*(deleted)') ]]; }

port_that_is_missing_at_first() {
  start_daemon -d rxe1 --instance "$INSTANCE" --manage-addresses "$MANAGED"
  check "a port that cannot be opened is named" daemon_says 'rxe1-1: no such device.*trying again'
  start_sim first "guest g $GUEST_IP $GUEST_LINK; g.held connect to=$B_IP service=tcp:7000 every=1; say connected
    await $EVENTS/removed; g.lost send REQ to=$B_IP reply=invalid; say answered
    await $EVENTS/added; $(probe "$B_IP"); say reached
    await $EVENTS/down; g.lost send REQ to=$B_IP; say answered again
    await $EVENTS/up; $(probe "$B_IP"); $(probe "$PEER_LINK"); say reached again
    g.new accept; g.held disconnect"
  check "and does not stop the other" sim_says first connected
  add_second_device
  must daemon_says 'rxe1-1: serving'
  check "it is served once it is there" reaches_peer_on_rxe1
  check "it was named once" equal "$(log_lines 'no such device')" 1
}

device_is_removed() {
  start_sim silent "guest g 192.0.2.131; g send REQ to=192.0.2.50..192.0.2.59 every=1; await $EVENTS/removed" --quiet
  must wait_until writes_block
  check "the device can be removed, while writes to silent peers block" rdma link delete rxe0
  check "the daemon says so" daemon_says 'rxe0-1: the device is gone'
  announce removed
  check "its guest still gets replies" sim_says first answered
  check "and keeps its GID" play rival "guest g; g register $GUEST_IP reply=access"
  check "the other port is not disturbed" reaches_peer_on_rxe1
  check "no descriptor of the device is kept" wait_until not descriptors_of_removed_devices
  add_device rxe0 eth0
  check "the daemon opens it again" daemon_says 'is gone.*rxe0-1: serving'
  announce added
  check "and the guest reaches the peer without registering again" sim_says first reached
}

link_drops() {
  must ip link set eth0 down
  check "a link that drops is logged" daemon_says 'rxe0-1: the link is down'
  announce down
  check "the guest gets replies without a link" sim_says first 'answered again'
  must ip link set eth0 up
  check "its return is logged" daemon_says 'the link is down.*rxe0-1: the link is up'
  if [[ $(rdma resource show qp link rxe0/1) == *'GSI state ERR'* ]]; then
    skip "the same device serves after its link has dropped" "this kernel's Soft-RoCE has ended QP1, for its own CM too"
    must rdma link delete rxe0
    must daemon_says 'the link is up.*rxe0-1: the device is gone'
    add_device rxe0 eth0
    must daemon_says 'the link is up.*rxe0-1: serving'
  fi
  announce up
  check "the guest reaches the peer again, also from the link-local address that went with the link" \
    sim_says first 'reached again'
  announce recovered
  check "it accepts a new connection, and closes the one from before all this" sim_ends first
  check "the daemon stops cleanly" stop_daemon
  check "and has logged no error" equal "$(log_lines error)" 0
}

all_devices() {
  must rdma link delete rxe0
  must rdma link delete rxe1
  DAEMON_LOG=$LAB_OUT/madmuxd.all.log
  madmuxd --all-devices --instance "$INSTANCE" --manage-addresses "$MANAGED" 2>"$DAEMON_LOG" &
  DAEMON_PID=$!
  check "--all-devices starts with no device" daemon_says ready
  add_device rxe0 eth0
  must daemon_says 'rxe0-1: serving'
  check "and serves one that appears" play appeared "guest g $GUEST_IP; $(probe "$B_IP")"

  # As rdma-core's udev rules do at boot.
  must rdma dev set rxe0 name roce0
  check "a device that is renamed is served under its new name" daemon_says 'roce0-1: serving'
  check "and carries MADs" play renamed "guest g $GUEST_IP; $(probe "$B_IP")" --socket /var/run/rdmacm-mux-roce0-1
  must rdma dev set roce0 name rxe0
  check "and again under its old one" daemon_says 'roce0-1: serving.*rxe0-1: serving'

  must modprobe rdma_ucm
  add_device rxe1 eth1
  check "one that the kernel's CM takes first is named" daemon_says 'rxe1-1: .*ib_cm holds the port'
  check "while the first is still the daemon's" play kept "guest g $GUEST_IP; $(probe "$B_IP")"
  must modprobe -r rdma_ucm rdma_cm ib_cm
  must daemon_says 'rxe1-1: serving'
  check "and is served once ib_cm lets go" reaches_peer_on_rxe1
}

host_a() {
  setup_daemon_host
  must holder_says held listening
  port_that_is_missing_at_first
  device_is_removed
  link_drops
  all_devices
}

host_b() {
  setup_peer_host
  add_second_device
  hold held accept "$B_IP" 7000 1
  await recovered
  hold new connect "$GUEST_IP" 7471 1
  check "the peer's new connection opens and closes" holder_ends new
  check "its old one closes cleanly" holder_ends held
}
