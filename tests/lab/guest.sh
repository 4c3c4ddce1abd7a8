# shellcheck shell=bash
# A real guest behind QEMU's pvrdma reaches another host's kernel CM, and outlives the daemon.
# shellcheck disable=SC2034
LAB_GUESTS=yes LAB_MEMORY=1536 LAB_LIMIT=2400 LAB_TIMEOUT=300

# Each part has a function for each machine that plays in it: PART_host_a, PART_host_b, PART_guest_1.
PARTS=(boot data sidr refusal program burst restart death)

host_a() { play_parts "${PARTS[@]}"; }
host_b() { play_parts "${PARTS[@]}"; }
guest_1() { play_parts "${PARTS[@]}"; }

boot_host_a() {
  setup_daemon_host
  start_daemon --manage-addresses "$GUEST_PREFIXES"
  start_guest 1 reconnect=1
  await_guest guest_1.ready
  require "the daemon adds the guest's address to the host" wait_until has_address "$GUEST_1_IP"
  require "the daemon adds its link-local address too" wait_until has_address "$GUEST_1_LINK_LOCAL"
}
boot_host_b() { setup_peer_host; }
boot_guest_1() { setup_guest; }

# reaches_guest COMMAND...: like completes, for the client of an rdma_server in guest 1. pvrdma tells a guest of a
# completion only along with the next MAD, so a server that gets ahead of its client sleeps until one comes.
reaches_guest() {
  "$@" &
  local client=$! wake_at=$((SECONDS + 60))
  wait_until client_ended_or_wake_guest && wait "$client"
}

client_ended_or_wake_guest() {
  exited "$client" && return
  ((SECONDS >= wake_at)) || return
  echo "waking the guest with a request that it will refuse"
  "${launcher[@]}" lab-hold connect "$GUEST_1_IP" 7002 1
  wake_at=$((SECONDS + 60))
  return 1
}

data_guest_1() {
  await peer-serves
  check "rdma_client in the guest reaches the peer" completes rdma_client -s "$B_IP" -p 7000
  await peer-served
  check "rdma_server in the guest serves the peer" serve guest-serves 7001 rdma_server -p 7001
  check "a program that polls receives the peer's every byte" serve guest-polls 7008 lab-exchange accept "$GUEST_1_IP" 7008
}
data_host_b() {
  check "rdma_server on the peer serves the guest" serve peer-serves 7000 rdma_server -p 7000
  check "a message went each way" wait_until messages_exchanged 1
  announce peer-served
  await guest-serves
  check "rdma_client on the peer reaches the guest" reaches_guest rdma_client -s "$GUEST_1_IP" -p 7001
  check "another message went each way" wait_until messages_exchanged 2
  await guest-polls
  check "and the peer the guest's, with no MAD to wake it" completes lab-exchange connect "$GUEST_1_IP" 7008
}

# rdma_client and rdma_server end with status 0 even if a transfer fails, so the cable is the witness.
# messages_exchanged COUNT: that many queue pairs at each end have acknowledged a message.
messages_exchanged() {
  local direction
  for direction in src dst; do
    equal "$(on_cable -x "$direction host $GUEST_1_IP and $ROCE_ACK" |
      awk '$1 == "0x0020:" && !seen[$2 $3]++ { count++ } END { print count + 0 }')" "$1" || return
  done
}

# udaddy uses port 7174. With -C 0 it resolves the service and sends no datagrams.
sidr_guest_1() {
  await peer-resolves
  check "the guest resolves a datagram service of the peer" completes udaddy -C 0 -s "$B_IP"
  check "the guest answers the peer's SIDR request" serve guest-resolves 7174 udaddy -C 0
}
sidr_host_b() {
  check "the peer answers the guest's SIDR request" serve peer-resolves 7174 udaddy -C 0
  await guest-resolves
  check "the peer resolves a datagram service of the guest" completes udaddy -C 0 -s "$GUEST_1_IP"
}

refusal_guest_1() {
  check "the peer's refusal reaches the guest" fails_with 'REJECTED, status 8' lab-hold connect "$B_IP" 7002 1
}
refusal_host_b() {
  check "the guest's refusal reaches the peer" fails_with 'REJECTED, status 8' lab-hold connect "$GUEST_1_IP" 7002 1
}

program_host_a() {
  local launcher=(madmux-run) # for cm_listens, and to wake the guest
  await guest-serves-host
  check "rdma_client under madmux-run reaches the guest" reaches_guest madmux-run rdma_client -s "$GUEST_1_IP" -p 7006
  madmux-run rdma_server -p 7007 &
  local server=$!
  must wait_until cm_listens 7007
  announce host-serves
  check "rdma_server under madmux-run serves the guest" succeeds $server
}
program_guest_1() {
  check "the guest serves a program on its host" serve guest-serves-host 7006 rdma_server -p 7006
  await host-serves
  check "the guest reaches a program on its host" completes rdma_client -s "$A_IP" -p 7007
}

burst_guest_1() {
  hold guest-in accept "$GUEST_1_IP" 7004 100
  hold guest-late accept "$GUEST_1_IP" 7005 10
  must holder_says peer-in listening
  hold guest-out connect "$B_IP" 7003 100
  require "the guest opens 100 connections at once" holder_says guest-out "established 100"
  require "the guest accepts 100 at once" holder_says guest-in "established 100"
  must holder_says guest-late listening
}
burst_host_b() {
  hold peer-in accept "$B_IP" 7003 100
  require "the peer accepts the guest's 100" holder_says peer-in "established 100"
  must holder_says guest-in listening
  hold peer-out connect "$GUEST_1_IP" 7004 100
  require "the peer opens 100 connections to the guest at once" holder_says peer-out "established 100"
}

restart_host_a() {
  check "the daemon has had nothing to warn of" not daemon_said 'warning|error'
  stop_daemon KILL
  check "the guest's address stays while the daemon is dead" has_address "$GUEST_1_IP"
  # A slow machine may take longer than the default 30 s to get round to QEMU's timer.
  start_daemon --manage-addresses "$GUEST_PREFIXES" --return-timeout "$LAB_TIMEOUT"
  require "QEMU dials the new daemon" wait_until guest_is_connected
  announce restarted
}
restart_guest_1() {
  check "after kill -9, a guest that has only listened accepts connections" holder_says guest-late "established 10"
  await peer-closed
  check "the guest sees 100 old connections closed by the peer" holder_ends guest-in
  check "the guest closes 100 old connections" disconnect guest-out
}
restart_host_b() {
  await restarted
  hold peer-late connect "$GUEST_1_IP" 7005 10
  require "after kill -9, the peer connects to the guest again" holder_says peer-late "established 10"
  check "the restart has closed no connection" equal "$(rdma resource show cm_id | grep -c 'state CONNECT ')" 210
  check "the peer closes 100 old connections" disconnect peer-out
  announce peer-closed
  check "the peer sees 100 old connections closed by the guest" holder_ends peer-in
}

death_guest_1() { wait_to_be_killed; }
death_host_a() {
  await_guest guest_1.waits
  # A datagram marks the moment on the cable, so that one clock times the whole of it.
  echo >"/dev/udp/$B_IP/9"
  kill -KILL "$GUEST_PID"
  announce killed
  check "the daemon removes the dead guest's address" wait_until not has_address "$GUEST_1_IP"
  check "and its link-local address" wait_until not has_address "$GUEST_1_LINK_LOCAL"
  check "the host keeps its own" has_address "$A_IP"
  check "the new daemon has had nothing to warn of" not daemon_said 'warning|error'
  check "the daemon stops cleanly" stop_daemon
}
death_host_b() {
  await killed
  check "the peer of a killed QEMU is disconnected" holder_ends peer-late
  on_cable "udp dst port 9 or $CM_DREQ" | awk '/\.9: / { killed = $1; next } killed { count++; last = $1 }
    END { printf "%d DREQs; the last came %.0f ms after the kill\n", count, (last - killed) * 1000 }' |
    tee "$LAB_OUT/dreqs"
  check "each of its connections took one DREQ, and no retry" file_has "$LAB_OUT/dreqs" '^10 DREQs'
  # Ten times the promised second, because the emulated host must first tear QEMU down.
  check "the daemon did not wait to send them" file_has "$LAB_OUT/dreqs" 'came [0-9]{1,4} ms'
}
