# shellcheck shell=bash
# Waiting: for a condition, or for another machine. Events are files in the folder that all machines share.

# Starting a process takes a guest most of a second, so pausing reads from a pipe that nobody writes to.
exec {silent_pipe}<> <(:)
pause() { read -r -t "$1" -u "$silent_pipe" || true; }

# In a guest, even a look at a file is so dear that waiting would starve whoever is being waited for.
POLL_SECONDS=0.2
[[ $LAB_ROLE != guest_* ]] || POLL_SECONDS=2

# wait_until COMMAND...: tries it until it succeeds, for up to LAB_TIMEOUT seconds.
wait_until() {
  local deadline=$((SECONDS + LAB_TIMEOUT))
  until "$@" 2>/dev/null; do
    [[ ! -e $LAB_OUT/events/aborted ]] || exit 1
    if ((SECONDS > deadline)); then
      "$@" && return
      echo "gave up after $LAB_TIMEOUT s waiting for: $*" >&2
      return 1
    fi
    pause $POLL_SECONDS
  done
}

# announce EVENT [TEXT]
announce() {
  [[ $# == 1 ]] || echo "$2" >"$LAB_OUT/events/$1.text"
  : >"$LAB_OUT/events/$1"
}

announced() { [[ -e $LAB_OUT/events/$1 ]]; }

event_text() { echo "$(<"$LAB_OUT/events/$1.text")"; }

# await EVENT: waits for as long as the scenario lasts. Whoever announces it has its own time limits.
await() {
  until announced "$1"; do
    ! announced aborted || exit 1
    pause $POLL_SECONDS
  done
}

# barrier NAME: returns when both hosts have reached it.
barrier() {
  announce "$1.$LAB_ROLE"
  await "$1.host_a"
  await "$1.host_b"
}

# file_has FILE REGEX
file_has() { [[ -e $1 && $(<"$1") =~ $2 ]]; }

exited() { ! kill -0 "$1" 2>/dev/null; }

# succeeds PID: a background job ends in time, with status 0.
succeeds() { wait_until exited "$1" && wait "$1"; }
