# shellcheck shell=bash
# What the library-* scenarios share. host_a tells the story, and host_b does as it is asked.

# setup_library_host [ARGUMENT...]: these name the daemon's further devices, if it holds any.
# shellcheck disable=SC2034
setup_library_host() {
  if [[ $BACK_END == kernel ]]; then
    setup_peer_host
    DAEMON_PORTS=(--kernel-cm)
  else
    setup_daemon_host
    DAEMON_PORTS=(-d rxe0 "$@")
  fi
}

# ---- The peer ----

host_b() {
  local call=0
  setup_peer_host
  while await "call-$((++call))" && [[ $(event_text "call-$call") != 'done' ]]; do
    eval "$(event_text "call-$call")" >"$LAB_OUT/events/output-$call" 2>&1
    announce "return-$call" $?
  done
}

# ask_peer TEXT: prints the call's number. The count is in a file, so that subshells can ask too.
ask_peer() {
  local call=1
  [[ ! -e /run/calls ]] || call=$(($(</run/calls) + 1))
  echo "$call" >/run/calls
  announce "call-$call" "$1"
  echo "$call"
}

# at_peer COMMAND...: runs it on host_b, and gives its output and status.
at_peer() {
  local call output
  call=$(ask_peer "$(printf '%q ' "$@")")
  await "return-$call"
  output=$(<"$LAB_OUT/events/output-$call")
  [[ -z $output ]] || echo "$output"
  return "$(event_text "return-$call")"
}

dismiss_peer() { ask_peer 'done' >/dev/null; }

# received KIND: how many such messages (req, mra, dreq...) the kernel's CM has had on rxe0.
received() { echo "$(<"/sys/class/infiniband/rxe0/ports/1/cm_rx_msgs/$1")"; }
has_received() { (($(received "$1") >= $2)); }

# ---- Programs in the background, on either host. Both hosts can see what they print. ----

declare -A pids feeders

# start NAME COMMAND...: its input stays open until `finishes`.
start() {
  local input
  mkfifo "/run/$1.in"
  "${@:2}" <"/run/$1.in" >"$LAB_OUT/$1.out" 2>&1 &
  pids[$1]=$!
  # This waits for the reader. What is fed to a pipe that nobody has open is lost.
  exec {input}>"/run/$1.in"
  sleep infinity >&"$input" &
  feeders[$1]=$!
  exec {input}>&-
}

# says NAME REGEX: waits for it to print that.
says() { wait_until file_has "$LAB_OUT/$1.out" "$2"; }

# says_times NAME TEXT COUNT: waits until exactly that many of its lines have TEXT.
says_times() { wait_until has_lines "$LAB_OUT/$1.out" "$2" "$3"; }
has_lines() { equal "$(grep -c "$2" "$1")" "$3"; }

feed() { echo "$2" 1<>"/run/$1.in"; }

# echoes NAME: a new line goes through that echo client, and comes back.
echoes() {
  local line=line-$SRANDOM
  feed "$1" "$line" && says "$1" "$line"
}

finishes() { kill "${feeders[$1]}" && succeeds "${pids[$1]}"; }

signal() { kill -s "$2" "${pids[$1]}"; }

# stop NAME [SIGNAL]
stop() { signal "$1" "${2:-TERM}" && wait_until exited "${pids[$1]}"; }

# round_trip COMMAND...: that echo client connects, gets its line back and disconnects.
round_trip() {
  local line=line-$SRANDOM
  prints "$line" timeout "$LAB_TIMEOUT" "$@" <<<"$line"
}

# ---- Puppets (cm-puppet.cpp), on host_a ----

declare -A commands answers

# For start_puppet, after allow_puppets_as_user.
# shellcheck disable=SC2034
AS_USER=(env LD_LIBRARY_PATH=/opt setpriv --reuid 1000 --regid 1000 --clear-groups /opt/cm-puppet)
allow_puppets_as_user() {
  must chmod 777 /run
  must install -t /opt /run/lab/bin/cm-puppet "$LAB_BUILD"/client/libmadmux.so.0
}

# start_puppet NAME [COMMAND...]: the command runs cm-puppet in some other way.
start_puppet() {
  local in out greeting
  mkfifo "/run/$1.commands" "/run/$1.answers"
  (($# > 1)) || set -- "$1" cm-puppet
  "${@:2}" "/run/$1.socket" <"/run/$1.commands" >"/run/$1.answers" &
  pids[$1]=$!
  exec {in}>"/run/$1.commands" {out}<"/run/$1.answers"
  commands[$1]=$in answers[$1]=$out
  read -r -t "$LAB_TIMEOUT" -u "$out" greeting
  must equal "$greeting" ready
}

# ask PUPPET COMMAND...: prints the answer, and fails if it is an error.
ask() {
  local answer=
  echo "${*:2}" >&"${commands[$1]}"
  read -r -t "$LAB_TIMEOUT" -u "${answers[$1]}" answer
  echo "${*:2} -> $answer" >>"$LAB_OUT/$1.puppet"
  echo "$answer"
  [[ -n $answer && $answer != error* ]]
}

tell() { prints '^ok$' ask "$@"; }

# gets PUPPET TYPE [REGEX]: its next event is that one. Sets EVENT and EVENT_ID.
# shellcheck disable=SC2034
gets() {
  EVENT=$(ask "$1" event $((LAB_TIMEOUT * 900)))
  [[ $EVENT =~ ^$2\ id=([0-9]+) ]] && EVENT_ID=${BASH_REMATCH[1]} && [[ $EVENT =~ ${3:-} ]] && return
  echo "$1 should get '$2' with /${3:-}/; it got: $EVENT" >&2
  return 1
}

has_no_event() { equal "$(ask "$1" event 0)" none; }

# hand_over FROM TO ID: by SCM_RIGHTS.
hand_over() { tell "$1" give "$3" "/run/$2.socket" && equal "$(ask "$2" take)" "$3"; }

# sends_and_hears PUPPET ID: a message goes to an echo server, and comes back.
sends_and_hears() {
  local data
  printf -v data '%08x%08x' "$SRANDOM" "$SRANDOM"
  tell "$1" send "$2" "$data" && equal "$(ask "$1" receive "$2")" "$data"
}

# serves PUPPET ID CLIENT: a line from the peer's echo client reaches the puppet's QP, and goes back.
serves() {
  local line=line-$SRANDOM data
  at_peer feed "$3" "$line" && data=$(ask "$1" receive "$2") && tell "$1" send "$2" "$data" && says "$3" "$line"
}

# ---- The operator's view ----

# shows LISTING FILTER VALUE: waits until jq's FILTER makes VALUE of that listing.
shows() { wait_until shows_now "$@"; }
shows_now() { equal "$(madmuxctl --json "$1" | jq -c "$2")" "$3"; }

crash_and_restart_daemon() {
  stop_daemon KILL
  start_daemon "$@"
}

load_soft_iwarp() {
  must rdma link delete rxe0
  must modprobe -a crc32c_generic libcrc32c
  must insmod "$LAB_KERNEL/siw.ko"
  # siw_accept() sends its MPA reply before the QP has the socket, and data that comes between the two is left unread.
  # An emulated processor can stand still there for longer than a round trip takes.
  must modprobe sch_netem
  must tc qdisc add dev eth0 root netem delay 50ms
}

switch_to_iwarp() {
  load_soft_iwarp
  must rdma link add siw0 type siw netdev eth0
  must wait_until file_has /sys/class/infiniband/siw0/ports/1/state ACTIVE
}
