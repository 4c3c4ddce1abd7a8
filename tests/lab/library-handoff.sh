# shellcheck shell=bash disable=SC2119
# libmadmux: requests, connections and listeners change process while Linux is the peer.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"

host_a() {
  setup_library_host
  start_daemon
  by_fork
  start_puppet first
  start_puppet second
  LISTENER=$(ask first listen tcp 0.0.0.0 7001)
  before_and_after_accept
  to_a_process_that_dies
  from_a_process_that_dies
  of_a_listener
  dismiss_peer
}

# owned CREATOR OWNER: madmuxctl shows one established connection, with these pids.
owned() {
  shows connections 'map(select(.state == "established") | [.backend, .creator_pid, .owner_pids])' \
    "[[\"$BACK_END\",$1,[$2]]]"
}

by_fork() {
  local child
  start server echo-server 7000
  must says server listening
  must at_peer start forked linux-echo connect "$A_IP" 7000
  require "a forked child accepts its parent's request, and moves data" at_peer echoes forked
  must says server 'process ([0-9]+): request'
  child=${BASH_REMATCH[1]}
  check "madmuxctl shows the parent as creator and the child as owner" owned "${pids[server]}" "$child"
  must stop server KILL
  check "the listener ends with the parent, although the child lives" shows listeners length 0
  check "the connection does not" at_peer echoes forked
  kill -KILL "$child"
  check "Linux is told when the child is killed" says forked 'DISCONNECTED status 0'
}

before_and_after_accept() {
  local id mras
  mras=$(at_peer received mra)
  must at_peer start passed linux-echo connect "$A_IP" 7001
  must gets first request
  id=$EVENT_ID
  must tell first give "$id" /run/second.socket
  check "Linux gets an MRA while the request is between processes" at_peer wait_until has_received mra $((mras + 1))
  check "the giver can no longer answer it" fails_with error ask first reject "$id"
  check "it arrives by SCM_RIGHTS under the same ID" equal "$(ask second take)" "$id"
  must tell second accept "$id"
  check "the receiver accepts it" gets second established "id=$id"
  check "and moves data on its own QP" serves second "$id" passed
  check "madmuxctl shows the creator unchanged, and the new owner" owned "${pids[first]}" "${pids[second]}"

  start_puppet third
  check "an established connection is handed on" hand_over second third "$id"
  check "madmuxctl follows it" owned "${pids[first]}" "${pids[third]}"
  check "the QP goes on working where it was created" serves second "$id" passed
  crash_and_restart_daemon --return-timeout "$LAB_TIMEOUT"
  local puppet
  for puppet in first second third; do must has_no_event "$puppet"; done
  check "creator and owner survive kill -9 of the daemon" owned "${pids[first]}" "${pids[third]}"

  must tell third give "$id" /run/first.socket
  check "a DREQ that crosses a hand-off is answered" at_peer finishes passed
  must equal "$(ask first take)" "$id"
  check "its event waits for the receiver" gets first disconnected "id=$id final=1"
  for puppet in first second third; do check "and $puppet has no copy of it" has_no_event "$puppet"; done
}

to_a_process_that_dies() {
  must at_peer start orphan linux-echo connect "$A_IP" 7001
  must gets first request
  must tell first give "$EVENT_ID" /run/third.socket
  must stop third KILL
  check "Linux is refused if the receiver dies before it imports" says orphan 'REJECTED status 28'
}

# The giver has two connections: one on its own QP, and one that names a QP of the receiver.
from_a_process_that_dies() {
  local own lent spare
  start_puppet giver
  must at_peer hold lent accept "$B_IP" 7002 1
  must at_peer start own linux-echo connect "$A_IP" 7001
  must gets first request
  own=$EVENT_ID
  must hand_over first giver "$own"
  must tell giver accept "$own"
  must gets giver established
  must hand_over giver second "$own"
  check "no other QP can be readied for a connection that has named one" fails_with 'nvalid' ask second ready "$own"

  spare=$(ask second qp "$own")
  must holder_says lent listening
  lent=$(ask giver resolve tcp "$B_IP" 7002)
  must tell giver connect "$lent" "$spare"
  must gets giver response
  must tell giver establish "$lent"
  must gets giver established
  must hand_over giver second "$lent"

  must stop giver KILL
  check "Linux is told when a QP dies with the process that has handed its connection off" says own 'DISCONNECTED status 0'
  check "and so is the new owner" gets second disconnected "id=$own"
  check "a connection whose QP lives on in another process stays" owned "${pids[giver]}" "${pids[second]}"
  must tell second disconnect "$lent"
  must gets second disconnected "id=$lent"
}

of_a_listener() {
  local id
  must at_peer start early linux-echo connect "$A_IP" 7001
  must shows listeners 'map(.pending)' '[1]'
  must tell first give "$LISTENER" /run/second.socket
  must stop first KILL
  check "a listener arrives although its giver was killed meanwhile" equal "$(ask second take)" "$LISTENER"
  check "madmuxctl shows its new owner" shows listeners 'map([.creator_pid, .owner_pids])' \
    "[[${pids[first]},[${pids[second]}]]]"
  check "its unread request came with it" gets second request
  id=$EVENT_ID
  must tell second accept "$id"
  must gets second established
  check "and moves data" serves second "$id" early
  must at_peer start late linux-echo connect "$A_IP" 7001
  check "later requests go to the new owner" gets second request
  must tell second disconnect "$id"
  check "whose DREQ reaches Linux" says early 'DISCONNECTED status 0'
}
