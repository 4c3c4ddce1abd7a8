# shellcheck shell=bash
# libmadmux: one listener on two HCAs, narrowed listeners, SIDR, kill -9 of the daemon, and lost addresses.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"

B_OTHER_IP=192.0.2.3

host_a() {
  setup_library_host --all-devices
  start_daemon
  start any echo-server 7000
  must says any listening
  covers_every_device
  most_specific_wins
  resolves_datagram_services
  serves_from_an_event_loop
  survives_a_crash
  reports_what_goes_away
  dismiss_peer
}

# served_by SERVER DEVICE HOST [SOURCE]: the peer's data comes back, from that server on that device.
served_by() {
  local before
  before=$(grep -c "request on $2 port 1" "$LAB_OUT/$1.out")
  at_peer round_trip linux-echo connect "$3" 7000 "${@:4}" &&
    has_lines "$LAB_OUT/$1.out" "request on $2 port 1" $((before + 1))
}

covers_every_device() {
  require "a listener serves Linux on rxe0" served_by any rxe0 "$A_IP"
  check "and over IPv6" served_by any rxe0 "$A_IP6"
  add_second_device
  must at_peer add_second_device
  must daemon_says 'rxe1-1: serving'
  check "and on rxe1, which came after it" served_by any rxe1 "$A_SECOND_IP"
  check "a port without a listener is refused with reason 8" \
    fails_with 'REJECTED status 8' at_peer linux-echo connect "$A_IP" 7001

  must at_peer start linux linux-echo serve 7000
  must says linux listening
  local address
  for address in "$B_IP" "$B_IP6" "$B_SECOND_IP"; do
    check "a client exchanges data with Linux at $address" round_trip echo-client "$address" 7000
  done
  check "a client hears Linux's refusal" fails_with 'rejected, status 8' echo-client "$B_IP" 7001
}

serves_from_an_event_loop() {
  start loop uv-server 7002
  must says loop listening
  must at_peer start looped linux-echo connect "$A_IP" 7002
  require "a server on libuv moves data" at_peer echoes looped
  check "and serves a second client meanwhile" at_peer round_trip linux-echo connect "$A_IP" 7002
  check "whose end it hears of" says loop disconnected
  kill -STOP "$DAEMON_PID"
  check "it goes on while the daemon is stopped" at_peer echoes looped
  kill -CONT "$DAEMON_PID"
  must at_peer finishes looped
  must stop loop
}

most_specific_wins() {
  must at_peer add_address "$B_OTHER_IP"
  start local echo-server 7000 "$A_IP"
  start remote echo-server 7000 :: "$B_OTHER_IP"
  must says local listening
  must says remote listening
  check "madmuxctl lists the three listeners" shows listeners length 3
  check "a listener on the local address beats the wildcard" served_by local rxe0 "$A_IP" "$B_IP"
  check "one for the remote address beats that" served_by remote rxe0 "$A_IP" "$B_OTHER_IP"
  check "the wildcard keeps the rest" served_by any rxe1 "$A_SECOND_IP"
  start both echo-server 7000 "$A_IP" "$B_OTHER_IP"
  must says both listening
  check "one for both addresses beats them all" served_by both rxe0 "$A_IP" "$B_OTHER_IP"
  must stop both
  must stop remote
  must shows listeners length 2
  check "the next most specific takes over from those that have gone" served_by local rxe0 "$A_IP" "$B_OTHER_IP"
}

resolves_datagram_services() {
  local id
  start_puppet ud
  must prints '^[0-9]+$' ask ud listen udp 0.0.0.0 7174
  must at_peer start udaddy-client udaddy -s "$A_SECOND_IP" -C 1 -S 8
  check "udaddy's SIDR_REQ reaches a listener" gets ud request device=rxe1
  id=$EVENT_ID
  must tell ud accept "$id"
  must gets ud closed
  check "its datagram arrives" prints '^[0-9a-f]{16}$' ask ud receive "$id"
  must tell ud send "$id" 0102030405060708
  check "and it gets one back" at_peer finishes udaddy-client

  must at_peer start udaddy-server udaddy -C 1 -S 8
  must at_peer wait_until listening 7174
  id=$(ask ud resolve udp "$B_IP" 7174)
  must tell ud connect "$id"
  check "udaddy answers a SIDR_REQ" gets ud 'sidr.response' final=1
  must tell ud ready "$id"
  must tell ud send "$id" 0102030405060708
  check "and the datagram that follows" prints '^[0-9a-f]{16}$' ask ud receive "$id"
  must stop ud
}

survives_a_crash() {
  must at_peer start inbound linux-echo connect "$A_SECOND_IP" 7000
  start outbound echo-client "$B_IP" 7000
  must at_peer echoes inbound
  must echoes outbound
  crash_and_restart_daemon --return-timeout "$LAB_TIMEOUT"
  check "after kill -9 of the daemon an accepted connection moves data" at_peer echoes inbound
  check "and so does a requested one" echoes outbound
  check "the wildcard listener still serves" served_by any rxe1 "$A_SECOND_IP"
  check "and so does the narrowed one" served_by local rxe0 "$A_IP"
  check "Linux's DREQ is answered" at_peer finishes inbound
  check "and reaches the process that accepted" \
    says_times any disconnected "$(grep -c 'request on' "$LAB_OUT/any.out")"
  check "our DREQ is answered" finishes outbound
  check "and reaches Linux's program" says_times linux 'DISCONNECTED status 0' 4
}

reports_what_goes_away() {
  local id
  start_puppet watcher
  id=$(ask watcher listen tcp "$A_SECOND_IP" 7002)
  must rdma link delete rxe1
  check "a listener whose device is removed gets a final event" gets watcher device.gone "id=$id final=1"
  id=$(ask watcher resolve tcp "$B_IP6" 7000)
  must tell watcher connect "$id"
  must gets watcher response
  must tell watcher ready "$id"
  must tell watcher establish "$id"
  must gets watcher established
  must ip address delete "$A_IP6/64" dev eth0
  check "so does a connection whose address is removed" gets watcher address.gone "id=$id final=1"
  check "neither gets a second one" has_no_event watcher
  must stop local
  must shows listeners length 1
  check "the wildcard listener outlives both" served_by any rxe0 "$A_IP"
}
