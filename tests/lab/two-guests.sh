# shellcheck shell=bash
# Two real guests on one host connect to each other, through the daemon alone.
# shellcheck disable=SC2034
LAB_GUESTS=yes LAB_MEMORY=2048 LAB_LIMIT=3600 LAB_TIMEOUT=600 LAB_IN_CI=no

PARTS=(boot data sidr refusal burst death)

host_a() { play_parts "${PARTS[@]}"; }
guest_1() { play_parts "${PARTS[@]}"; }
guest_2() { play_parts "${PARTS[@]}"; }

boot_host_a() {
  setup_daemon_host
  start_daemon --manage-addresses "$GUEST_PREFIXES"
  madmuxctl trace >"$LAB_OUT/trace.log" &
  start_guest 2
  second_pid=$GUEST_PID
  start_guest 1
  await_guest guest_1.ready
  await_guest guest_2.ready
  local address
  for address in "$GUEST_1_IP" "$GUEST_1_LINK_LOCAL" "$GUEST_2_IP" "$GUEST_2_LINK_LOCAL"; do
    require "the daemon adds $address to the host" wait_until has_address "$address"
  done
}
boot_guest_1() { setup_guest; }
boot_guest_2() { setup_guest; }

# Not rdma_client and rdma_server: each would sleep for a completion, and no MAD would come to wake it.
data_guest_1() {
  await second-serves
  check "guest 1 connects to guest 2 and exchanges data" completes lab-exchange connect "$GUEST_2_IP" 7000
  check "guest 1 serves guest 2" serve first-serves 7001 lab-exchange accept "$GUEST_1_IP" 7001
}
data_guest_2() {
  check "guest 2 serves guest 1" serve second-serves 7000 lab-exchange accept "$GUEST_2_IP" 7000
  await first-serves
  check "guest 2 connects to guest 1 and exchanges data" completes lab-exchange connect "$GUEST_1_IP" 7001
}

sidr_guest_1() {
  await second-resolves
  check "guest 1 resolves a datagram service of guest 2" completes udaddy -C 0 -s "$GUEST_2_IP"
}
sidr_guest_2() { check "guest 2 answers the SIDR request" serve second-resolves 7174 udaddy -C 0; }

refusal_guest_1() {
  check "guest 2's refusal reaches guest 1" fails_with 'REJECTED, status 8' lab-hold connect "$GUEST_2_IP" 7002 1
}

burst_guest_1() {
  must holder_says second listening
  hold first connect "$GUEST_2_IP" 7003 100
  require "guest 1 opens 100 connections at once" holder_says first "established 100"
}
burst_guest_2() {
  hold second accept "$GUEST_2_IP" 7003 100
  require "guest 2 accepts them" holder_says second "established 100"
}

death_guest_2() { wait_to_be_killed; }
death_guest_1() {
  check "the peer of a killed QEMU is disconnected" holder_ends first
}
death_host_a() {
  await_guest guest_2.waits
  kill -KILL "$second_pid"
  check "the daemon removes the dead guest's address" wait_until not has_address "$GUEST_2_IP"
  await_guest guest_1.finished
  check "it removes that of a guest that powers off" wait_until not has_address "$GUEST_1_IP"
  check "the daemon has had nothing to warn of" not daemon_said 'warning|error'
  check "the daemon stops cleanly" stop_daemon
}
