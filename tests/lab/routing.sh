# shellcheck shell=bash
# A guest's frames, some written by a real QEMU, go through madmuxd and libibumad to and from a kernel's CM.

# The first is the guest of the capture. A link-local address needs its netdev only where the kernel uses it.
GUEST_IPS=(192.0.2.10 2001:db8::10 fe80::5054:ff:fe12:3456)
PEER_IPS=(192.0.2.2 2001:db8::2 fe80::5054:ff:fe00:2)
SCOPES=('' '' %eth0)
FAMILIES=(IPv4 IPv6 link-local)
CAPTURE=$LAB_REPO/tests/data/qemu-guest.txt
SILENT_PEERS=192.0.2.50..192.0.2.249
LIVE_CONNECTIONS=150

host_a() {
  setup_daemon_host
  local ip family
  for ip in "${GUEST_IPS[@]}"; do add_address "$ip"; done
  start_daemon
  frames_of_qemu
  for family in 0 1 2; do guest_of_family "$family"; done
  guest_that_refuses_and_dies
  guest_with_silent_peers
  check "SIGTERM ends the daemon with status 0" stop_daemon
}

host_b() {
  setup_peer_host
  serve qemu-server "$B_IP" 7471
  call qemu-client "${GUEST_IPS[0]}"
  answer_sidr qemu-sidr "$B_IP"
  local family
  for family in 0 1 2; do peer_of_family "$family"; done
  peer_that_is_refused_and_left
  hold live accept "$B_IP" 7100 "$LIVE_CONNECTIONS"
  check "the live peer sees every connection open and close" holder_ends live
}

# The peer's programs. A played guest has no queue pair to send data with, so they are stopped once connected.

connected() { [[ $(rdma resource show cm_id) =~ state\ CONNECT\ .*comm\ $1 && $(rdma resource show qp) =~ state\ RTS[^$'\n']*comm\ $1 ]]; }

# serve NAME ADDRESS PORT
serve() {
  rdma_server -s "$2" -p "$3" >>"$LAB_OUT/peer.log" 2>&1 &
  must wait_until listening "$3"
  announce "$1.listens"
  await "$1.established"
  check "$1: rdma_server has a connected queue pair" wait_until connected rdma_server
  kill $! && wait $!
}

# call NAME ADDRESS
call() {
  await "$1.listens"
  rdma_client -s "$2" -p 7471 >>"$LAB_OUT/peer.log" 2>&1 &
  await "$1.established"
  kill $! 2>/dev/null
  wait $!
}

# answer_sidr NAME ADDRESS
answer_sidr() {
  udaddy -b "$2" -C 0 >>"$LAB_OUT/peer.log" 2>&1 &
  must wait_until listening 7174
  announce "$1.listens"
  check "$1: udaddy serves the guest" succeeds $!
}

# The guest's side of serve and of call. Each ends with the DREQ that the peer's kernel sends.

# connect_to_server NAME SCRIPT-UNTIL-RTU DREP-FIELDS
connect_to_server() {
  await "$1.listens"
  start_sim "$1" "$2; say established; g expect DREQ; g send DREP $3"
  sim_says "$1" established
  announce "$1.established"
  sim_ends "$1"
}

# accept_client NAME GID SCRIPT-UNTIL-RTU DREP-FIELDS
accept_client() {
  start_sim "$1" "guest g $2; say registered; $3; say established; g expect DREQ; g send DREP $4"
  sim_says "$1" registered
  announce "$1.listens"
  sim_says "$1" established
  announce "$1.established"
  sim_ends "$1"
}

frames_of_qemu() {
  local guest="guest g ${GUEST_IPS[0]}" line="like=$CAPTURE:"
  check "QEMU's REQ, RTU and DREP are accepted by rdma_server" connect_to_server qemu-server \
    "$guest; g send REQ ${line}3 service=tcp:7471; g expect REP; g send RTU ${line}5" "${line}7"
  check "QEMU's REP and DREP are accepted by rdma_client" accept_client qemu-client "${GUEST_IPS[0]}" \
    "g expect REQ from=$B_IP; g send REP ${line}9; g expect RTU" "${line}12"
  await qemu-sidr.listens
  check "QEMU's SIDR_REQ is answered by udaddy" \
    play qemu-sidr "$guest; g send SIDR_REQ ${line}13 service=udp:7174; g expect SIDR_REP status=0"
  check "QEMU's REQ for a port where nobody listens is refused" \
    play qemu-refused "$guest; g send REQ ${line}15; g expect REJ reason=8"
}

guest_of_family() {
  local name=${FAMILIES[$1]} own=${GUEST_IPS[$1]} peer=${PEER_IPS[$1]}
  check "$name: a guest connects to rdma_server" connect_to_server "$name-server" "guest g $own; g connect to=$peer" ''
  check "$name: a guest accepts rdma_client" accept_client "$name-client" "$own" "g accept from=$peer to=$own" ''
  await "$name-sidr.listens"
  check "$name: a guest's SIDR_REQ is answered, and its REQ for nothing refused" play "$name-sidr" "guest g $own
    g send SIDR_REQ to=$peer service=udp:7174; g expect SIDR_REP status=0 qkey=0x01234567
    g send REQ to=$peer service=tcp:9; g expect REJ reason=8"
  start_sim "$name-asked" "guest g $own; say registered; g expect SIDR_REQ from=$peer; g send SIDR_REP"
  sim_says "$name-asked" registered
  announce "$name-asked.listens"
  check "$name: a guest gets udaddy's SIDR_REQ" sim_ends "$name-asked"
}

peer_of_family() {
  local name=${FAMILIES[$1]} own=${PEER_IPS[$1]}${SCOPES[$1]} guest=${GUEST_IPS[$1]}${SCOPES[$1]}
  serve "$name-server" "$own" 7471
  call "$name-client" "$guest"
  answer_sidr "$name-sidr" "$own"
  await "$name-asked.listens"
  check "$name: udaddy gets the guest's SIDR_REP" prints 'return status 0' timeout "$LAB_TIMEOUT" udaddy -s "$guest" -C 0
}

guest_that_refuses_and_dies() {
  start_sim dying "guest g ${GUEST_IPS[0]}; say registered; g expect REQ; g send REJ; g accept count=10"
  sim_says dying registered
  announce dying.listens
  check "a guest refuses one connection, accepts ten and exits" sim_ends dying
}

peer_that_is_refused_and_left() {
  check "the daemon refuses a REQ for a GID that no guest has" fails_with 'Connection refused' rdma_client -s "$A_IP"
  check "the daemon refuses a SIDR_REQ for it" fails_with 'UNREACHABLE, error: 1\b' udaddy -s "$A_IP" -C 0
  await dying.listens
  check "rdma_client gets a guest's refusal" fails_with 'Connection refused' rdma_client -s "${GUEST_IPS[0]}"
  hold left connect "${GUEST_IPS[0]}" 7471 10
  check "the connections of a guest that exits are closed for it" holder_ends left
}

# Each write to a silent peer blocks for a second. Replies that waited for those, or a live peer's MADs that
# each waited for one, would take longer than the timeout of sim_says; so no check needs a stopwatch.
guest_with_silent_peers() {
  local script="guest g ${GUEST_IPS[0]}; g.silent send REQ to=$SILENT_PEERS every=3; say asking; await $EVENTS/blocked" i
  for ((i = 0; i < LIVE_CONNECTIONS; i++)); do script+="; g.$i connect to=$B_IP service=tcp:7100"; done
  for ((i = 0; i < LIVE_CONNECTIONS; i++)); do script+="; g.$i disconnect"; done
  must holder_says live listening
  start_sim silent "$script; say done; latency; await $EVENTS/counted" --quiet
  check "a guest's REQs to 200 silent peers get their replies" sim_says silent asking
  check "the writes to those peers block in the kernel" wait_until writes_block
  local began=${EPOCHREALTIME/./}
  announce blocked
  check "meanwhile it opens and closes $LIVE_CONNECTIONS connections to a live peer, one by one" sim_says silent 'done'
  echo "That took $(((${EPOCHREALTIME/./} - began) / 1000)) ms."
  check "the silent peers are still being retried" wait_until writes_block
  announce counted
  sim_ends silent
  grep latency "$LAB_OUT/silent.sim"
}
