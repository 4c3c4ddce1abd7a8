# shellcheck shell=bash
# libmadmux: sessions of several QPs, against a plain Linux listener that has room for six.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"

host_a() {
  setup_library_host -d rxe1
  add_second_device
  must at_peer add_second_device
  start_daemon
  must at_peer start linux linux-echo serve 7000 6
  must says linux listening
  all_or_nothing
  start_puppet maker
  start_puppet heir
  grows_and_shrinks
  moves_and_ends_as_a_whole
  dismiss_peer
}

# peer_has COUNT [DEVICE]: connections in the kernel's CM.
peer_has() { at_peer wait_until counts_connections "$@"; }
counts_connections() { equal "$(rdma resource show cm_id | grep -c "^link ${2:-}.* state CONNECT ")" "$1"; }

all_or_nothing() {
  require "the example connects four QPs and moves data on each" \
    prints '4 channels are up on rxe0 port 1.*channel 0.*channel 1.*channel 2.*channel 3' session-client "$B_IP" 7000 4
  check "Linux sees each one disconnect" says_times linux 'DISCONNECTED status 0' 4
  must peer_has 0
  check "seven are too many, and the event says which and why" \
    fails_with 'channel 6: rejected, status 28' session-client "$B_IP" 7000 7
  check "Linux is left with none of the other six" peer_has 0
  check "and saw none of them established" says_times linux ESTABLISHED 4
}

# add_channels COUNT: to SESSION. Appends their IDs to CHANNELS.
add_channels() {
  local added
  read -r -a added <<<"$(ask maker channels "$SESSION" "$1")"
  CHANNELS+=("${added[@]}")
  gets maker session.response "id=$SESSION" && tell maker ready "${added[@]}" && tell maker establish "$SESSION" &&
    gets maker session.up "id=$SESSION final=0 status=0 device=rxe1" && has_no_event maker
}

all_move_data() {
  local channel
  for channel in "${CHANNELS[@]}"; do sends_and_hears maker "$channel" || return; done
}

grows_and_shrinks() {
  local extra channel
  CHANNELS=()
  SESSION=$(ask maker resolve tcp "$B_SECOND_IP" 7000)
  require "one event says that three channels are up" add_channels 3
  check "two more are added" add_channels 2
  check "all five move data" all_move_data
  check "Linux has all five on one device" peer_has 5 rxe1
  check "madmuxctl lists the session" shows sessions 'map([.channels, .established])' '[[5,5]]'

  read -r -a extra <<<"$(ask maker channels "$SESSION" 2)"
  local events=
  for channel in "${extra[@]}" "$SESSION"; do events+=$(ask maker event $((LAB_TIMEOUT * 900)))$'\n'; done
  check "an addition that fails names the channel, and carries Linux's private data" \
    grep -qE "^session.failed id=$SESSION final=0 status=28 .*channel=${extra[1]} cause=rejected data=66756c6c00" \
    <<<"$events"
  check "its other channel is undone" grep -q "^closed id=${extra[0]} final=1" <<<"$events"
  for channel in "${extra[@]}"; do must tell maker destroy "$channel"; done
  check "at Linux too" peer_has 5

  must tell maker disconnect "${CHANNELS[0]}"
  check "one channel is removed" gets maker disconnected "id=${CHANNELS[0]} final=1 status=0"
  must tell maker destroy "${CHANNELS[0]}"
  CHANNELS=("${CHANNELS[@]:1}")
  check "Linux has four left" peer_has 4
  check "and those move data" all_move_data
}

moves_and_ends_as_a_whole() {
  local channel
  check "the session is handed off" hand_over maker heir "$SESSION"
  crash_and_restart_daemon --return-timeout "$LAB_TIMEOUT"
  must has_no_event heir
  check "its QPs move data after that, and after kill -9 of the daemon" all_move_data
  check "madmuxctl shows the new owner for each channel" \
    shows connections "map(select(.state == \"established\" and .owner_pids == [${pids[heir]}]) | .creator_pid)" \
    "[${pids[maker]},${pids[maker]},${pids[maker]},${pids[maker]}]"
  must tell heir disconnect "$SESSION"
  for channel in "${CHANNELS[@]}"; do must gets heir disconnected 'final=1 status=0'; done
  check "one call ends each channel, and then the session" gets heir disconnected "id=$SESSION final=1"
  check "Linux has none left" peer_has 0
  check "the giver heard nothing of it" has_no_event maker
}
