# shellcheck shell=bash disable=SC2034
# Guests played by madmux-sim. A script waits for the scenario, on either host, with `await $EVENTS/EVENT`.

EVENTS=$LAB_OUT/events
declare -A sim_pids

# start_sim NAME SCRIPT [OPTION...]: plays it in the background, and logs to NAME.sim.
start_sim() {
  : >"$LAB_OUT/$1.sim"
  madmux-sim --socket "$GUEST_SOCKET" --timeout "$LAB_TIMEOUT" "${@:3}" --execute "$2" >>"$LAB_OUT/$1.sim" 2>&1 &
  sim_pids[$1]=$!
}

sim_said() { file_has "$LAB_OUT/$1.sim" "[0-9]  $2($|"$'\n)'; }
sim_said_or_ended() { sim_said "$@" || exited "${sim_pids[$1]}"; }
show_sim_failure() { ! tail -n 5 "$LAB_OUT/$1.sim" >&2; }

# sim_says NAME TEXT: waits for the script to reach `say TEXT`.
sim_says() { { wait_until sim_said_or_ended "$@" && sim_said "$@"; } || show_sim_failure "$1"; }

# sim_ends NAME: waits for the script to end with every expectation met.
sim_ends() { succeeds "${sim_pids[$1]}" || show_sim_failure "$1"; }

# play NAME SCRIPT [OPTION...]: from start to end.
play() { start_sim "$@" && sim_ends "$1"; }
