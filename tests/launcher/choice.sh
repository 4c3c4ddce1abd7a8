#!/bin/bash
# Which way madmux-run and the preload send a program, as a simulated daemon comes and goes.
#   choice.sh MADMUXD MADMUX-RUN PROBE
set -uo pipefail
madmuxd=$1 run=$2 probe=$3
scratch=$(mktemp -d)
daemon=
trap '[[ ! $daemon ]] || kill "$daemon"; rm -rf "$scratch"' EXIT
export MADMUX_RUNTIME_DIR=$scratch/run
unset MADMUX_THROUGH_DAEMON MADMUX_INSTANCE MADMUX_DEVICE
preload=$("$run" printenv LD_PRELOAD)
failed=0

# expect WHAT REGEX COMMAND...
expect() {
  local output
  output=$("${@:3}" 2>&1)
  [[ $output =~ $2 ]] && return
  echo "$1: expected /$2/, got: $output"
  failed=1
}

linked=(env "LD_PRELOAD=$preload" "$probe")

start_daemon() {
  exec {log}< <(exec "$madmuxd" --simulate -d sim0 -s "$scratch/guests" 2>&1)
  daemon=$!
  grep -q -m 1 ' ready$' <&$log || { echo "madmuxd did not start" && exit 1; }
}

expect "no daemon" '^direct$' "$run" "$probe"
expect "no daemon, linked" '^direct$' "${linked[@]}"
expect "asked for no daemon" 'cannot reach madmuxd' "$run" --through-daemon "$probe"
MADMUX_THROUGH_DAEMON=1 expect "asked for by the environment" '^daemon$' "${linked[@]}"
MADMUX_THROUGH_DAEMON=0 expect "not asked for" '^direct$' "$run" "$probe"

for signal in KILL TERM; do
  start_daemon
  expect "a held port" '^daemon$' "$run" "$probe"
  expect "a held port, linked" '^daemon$' "${linked[@]}"
  expect "a program that cannot see the directory" '^daemon$' "$run" env MADMUX_RUNTIME_DIR=/nonexistent "$probe"
  expect "another instance" '^direct$' "$run" --instance other "$probe"
  kill -s $signal "$daemon" && wait "$daemon"
  daemon=
  expect "after SIG$signal" '^daemon$' "${linked[@]}"
done

holds=$MADMUX_RUNTIME_DIR/sim0-1.holds
expect "stopped" "cannot reach madmuxd.* remove $holds" "$run" "$probe"
rm "$holds"
expect "stopped for good" '^direct$' "$run" "$probe"
exit $failed
