# shellcheck shell=bash disable=SC2034,SC2119
# --kernel-cm on Soft-iWARP: the forking echo server, hand-off, sessions, madmux-run and kill -9.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"

LAB_LINUX=6.1 LAB_IWARP=yes
export MADMUX_THROUGH_DAEMON=1

host_a() {
  setup_peer_host
  switch_to_iwarp
  must at_peer switch_to_iwarp
  DAEMON_PORTS=(--kernel-cm --return-timeout "$LAB_TIMEOUT")
  start_daemon
  check "madmuxctl shows the port" shows ports 'map([.port, .backend, .iwarp, .state])' '[["siw0-1","kernel",true,"active"]]'
  check "doctor finds no fault" is_well
  listens
  connects
  hands_off
  long_data
  dismiss_peer
}

long_data() {
  must tc qdisc add dev lo root netem delay 20ms # as load_soft_iwarp explains
  lab-host-settings long-data "$A_IP" "$A_IP" >"$LAB_OUT/long.linux" 2>&1
  madmux-run lab-host-settings long-data "$A_IP" "$A_IP" >"$LAB_OUT/long.daemon" 2>&1
  check "Linux carries 251 bytes of private data in a request, a response and a refusal" \
    file_has "$LAB_OUT/long.linux" '(251 bytes.*){3}'
  check "and so does the daemon, for librdmacm" diff "$LAB_OUT"/long.{linux,daemon}
}

listens() {
  start server echo-server 7000
  must says server listening
  require "the forking server answers Debian's rdma_client" prints 'end 0' at_peer rdma_client -s "$A_IP" -p 7000
  check "from a child on siw0" says server 'process [0-9]+: request on siw0'
  check "and over IPv6" at_peer round_trip linux-echo connect "$A_IP6" 7000
  must at_peer start kept linux-echo connect "$A_IP" 7000
  must at_peer echoes kept
  crash_and_restart_daemon
  check "a connection moves data after kill -9 of the daemon" at_peer echoes kept
  check "and closes cleanly" at_peer finishes kept
  check "the listener still serves" at_peer round_trip linux-echo connect "$A_IP" 7000
  check "each child hears of its end" says_times server disconnected 4
  check "and no connection is left" shows connections length 0

  start rping madmux-run rping -s -a "$A_IP" -p 7003 -C 5 -V
  must wait_until listening 7003
  check "rping serves under madmux-run" prints rdma-ping-4 at_peer chrt --fifo 1 rping -c -a "$A_IP" -p 7003 -C 5 -V -v
}

# Linux's server listens on ::, which on Soft-iWARP takes no IPv4.
connects() {
  must at_peer start linux linux-echo serve 7000 4
  must says linux listening
  check "Linux itself is refused there over IPv4" fails_with REJECTED linux-echo connect "$B_IP" 7000
  check "a client exchanges data with Linux" round_trip echo-client "$B_IP6" 7000
  check "and so does one under madmux-run" round_trip madmux-run linux-echo connect "$B_IP6" 7000
  must at_peer start debians rdma_server -p 7002
  must at_peer wait_until listening 7002
  check "and Debian's rdma_client, over IPv4" prints 'end 0' madmux-run rdma_client -s "$B_IP" -p 7002
  check "where nothing listens, the reason is 8" fails_with 'rejected, status 8' echo-client "$B_IP" 7001
  must says_times linux DISCONNECTED 2
  check "a session moves data on four QPs" prints '4 channels are up on siw0.*channel 3' session-client "$B_IP6" 7000 4
  must says_times linux DISCONNECTED 6
  check "a listener's refusal has reason 28" fails_with 'rejected, status 28' session-client "$B_IP6" 7000 5
}

hands_off() {
  local id
  start_puppet giver
  start_puppet taker
  must prints '^[0-9]+$' ask giver listen tcp 0.0.0.0 7001
  must at_peer start passed linux-echo connect "$A_IP" 7001
  must gets giver request
  id=$EVENT_ID
  check "a request is handed off" hand_over giver taker "$id"
  must tell taker accept "$id"
  check "its receiver accepts it" gets taker established
  check "and moves data" serves taker "$id" passed
  must tell taker disconnect "$id"
  check "a disconnect ends it here" gets taker disconnected final=1
  check "and at Linux" says passed DISCONNECTED

  must at_peer start refused linux-echo connect "$A_IP" 7001
  must gets giver request
  must tell giver reject "$EVENT_ID"
  check "a reject reaches Linux" says refused REJECTED
}
