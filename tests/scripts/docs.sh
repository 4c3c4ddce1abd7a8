#!/bin/bash
# Runs the madmuxctl commands of the operators' pages against a simulated daemon with two guests, and has madmuxd
# check its command lines and the config files there. Runs the opening examples that need no device.
#   docs.sh MADMUXD MADMUXCTL MADMUX-SIM
set -uo pipefail
top=$(dirname "$(readlink -f "$0")")/../..
pages=("$top"/{README.md,docs/{operations,qemu,networks,kernel-cm}.md,docs/man/madmux{ctl.1,d.8,d.json.5}.scd})
for program in "$@"; do PATH=$(dirname "$(readlink -f "$program")"):$PATH; done
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT
cd "$scratch" || exit
export MADMUX_RUNTIME_DIR=$scratch/run
ran=0 failed=0

# commands_of PROGRAM: each line of a code block, and each piece of inline code, that starts with it.
commands_of() {
  awk '/^```/ { inside = !inside; next } inside { if (sub(/\|$/, "|")) printf "%s", $0; else print }' "${pages[@]}" |
    sed -E 's/^sudo //; s/ +#.*//' | grep "^$1 "
  grep -ohE "\`(sudo )?$1 [^\`]+\`" "${pages[@]}" | sed -E 's/`//g; s/^sudo //'
}

# try ALLOWED-STATUSES COMMAND: a trace or a live view is ended once it has shown that it runs.
try() {
  local status=0 job
  : >log
  bash -o pipefail -c "$2" </dev/null >log 2>&1 &
  job=$!
  while kill -0 "$job" 2>/dev/null && ! grep -qaE 'end with Ctrl-C|MADS/S' log; do sleep 0.02; done
  [[ ! $2 =~ ^madmuxctl\ (trace|capture|top) ]] || kill "$job" 2>/dev/null
  wait "$job" || status=$?
  ran=$((ran + 1))
  [[ $1 == *$status* ]] && return
  echo "exit status $status: $2" && cat log
  failed=$((failed + 1))
}

await() {
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < 120)) || { echo "gave up waiting for: $*" && exit 1; }
    sleep 0.05
  done
}

echo '{}' >empty.json
madmuxd --simulate -d rxe0 -s mux --config empty.json 2>daemon.log &
await madmuxctl status
madmux-sim -q -s mux-rxe0-1 -t 300 -e 'guest a 192.0.2.10; guest b 192.0.2.11
  a send REQ to=192.0.2.11; b expect REQ; b send REP; a expect REP; a send RTU; b expect RTU; await never' &
await sh -c 'madmuxctl connections --state established | grep tcp'

while read -r command; do
  command=${command//ADDRESS/192.0.2.10} command=${command//--name web/--name madmux-sim}
  command=${command// | wireshark*/} command=${command/ PORT/ 7471} command=${command/ ID/ 999.0}
  allowed=0
  [[ ! $command =~ ^madmuxctl\ (doctor|kick|disconnect) ]] || allowed='0 1' # they find a fault, or no such client
  try "$allowed" "$command"
done < <(commands_of madmuxctl | sort -u)

while read -r command; do
  [[ $command == *--check-config* ]] || try 0 "$command --check-config empty.json"
done < <(commands_of madmuxd | sort -u)

# The users and groups of the examples need not exist here.
awk '/^```/ { inside = !inside; first = 1; file = ""; next }
     inside && first && /^\{/ { file = "example" ++n ".json" } { first = 0 } file { print > file }' "${pages[@]}"
cp "$top/contrib/madmuxd.json" example-installed.json
for file in example*.json; do
  sed -i 's/madmux-clients/0/' "$file"
  try 0 "madmuxd -d rxe0 --check-config $file"
done

for page in reliability guest-protocol madmux-sim; do
  example=$(awk '/^```/ { if (inside++) exit; next } inside' "$top/docs/$page.md")
  try 0 "trap 'jobs -p | xargs -r kill || true' EXIT; ${example//\/tmp\//$scratch/$page-}"
done

echo "$ran commands, $failed failed"
((failed == 0 && ran >= 25))
