# shellcheck shell=bash
# Runs madmux-sim against a fresh madmuxd. Cases are reported as GoogleTest's are, for tools/test to count.

build=${MADMUX_BUILD:-build}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failures=0
sim=$build/tools/sim/madmux-sim

# play ARGUMENT...: leaves the output in $scratch/{out,err,log}, and returns the status of madmux-sim.
play() {
  local player daemon status=0
  rm -rf "${scratch:?}/run"
  "$sim" -t 30 -s "$scratch/mux-sim0-1" -w "$scratch/wire-sim0-1" "$@" \
    >"$scratch/out" 2>"$scratch/err" </dev/null &
  player=$!
  # A daemon that is still too early tries again.
  while [[ ! -S $scratch/wire-sim0-1 ]] && kill -0 "$player" 2>/dev/null; do sleep 0.01; done
  : >"$scratch/log"
  "$build/src/daemon/madmuxd" -d sim0 -s "$scratch/mux" --wire "$scratch/wire" --wait \
    --runtime-dir "$scratch/run" 2>"$scratch/log" &
  daemon=$!
  wait "$player" || status=$?
  until grep -q ' ready$' "$scratch/log" || ! kill -0 "$daemon" 2>/dev/null; do sleep 0.01; done
  kill "$daemon"
  wait "$daemon" || status=100
  return "$status"
}

# alone ARGUMENT...: as play, with no daemon.
alone() {
  : >"$scratch/log"
  "$sim" "$@" >"$scratch/out" 2>"$scratch/err"
}

said() { grep -qF -- "$1" "$scratch/out" "$scratch/err"; }

# ends STATUS TEXT ARGUMENT...
ends() {
  play "${@:3}"
  (($? == $1)) && said "$2"
}

# ends_alone STATUS TEXT ARGUMENT...
ends_alone() {
  alone "${@:3}"
  (($? == $1)) && said "$2"
}

# check NAME COMMAND...
check() {
  local began=${EPOCHREALTIME//[.,]/} verdict='      OK'
  if ! "${@:2}"; then
    verdict=' FAILED '
    failures=$((failures + 1))
    tail -n 40 "$scratch"/{out,err,log}
  fi
  echo "[ $verdict ] $1 ($(((${EPOCHREALTIME//[.,]/} - began) / 1000)) ms)"
}
