#!/bin/bash
# Every captured exchange passes through the daemon with a guest as either end or both. `replay` fails if
# anything but the sender's comm ID and the TID changes on the way.
set -uo pipefail
# shellcheck source=tests/sim/lib.sh
source tests/sim/lib.sh

# Prints each comm ID that a capture's messages were sent under.
sender_ids() {
  awk '$3 ~ /^(REQ|REP|SIDR_REQ)$/ {
    mad = substr($NF, $2 == "qemu" ? 201 : $2 == "umad" ? 129 : 1)
    print ($3 == "SIDR_REQ" ? "SIDR_REQ request" : "REQ local") "=0x" substr(mad, 49, 8)
  }' "$1" | sort -u
}

# replay CAPTURE ROLE GIDS ROLE GIDS free|taken
replay() {
  local capture=tests/data/$1.txt script="$2 one $3; $4 two $5; peer far 198.51.100.1" id name mads
  # A guest's first MAD ends the daemon's hold on those for it.
  for name in "$2:one" "$4:two"; do
    [[ $name == guest:* ]] && script+="; ${name#*:} send REQ to=198.51.100.1; far expect REQ"
  done
  if [[ $6 == taken ]]; then
    script+="; guest rival 192.0.2.200"
    while read -r id; do
      script+="; rival send $id to=198.51.100.1; far expect $id"
    done < <(sender_ids "$capture")
  fi
  play -e "$script; say begin; replay $capture" || return

  sed -i '1,/ begin$/d' "$scratch/out"
  mads=$(grep -vc ' REG ' "$capture")
  [[ $(grep -c ' -> ' "$scratch/out") == "$mads" && $(grep -c ' <- ' "$scratch/out") == "$mads" ]] || return
  # A guest keeps its IDs where they are free, and only there.
  if diff -q <(sed -n 's/.* -> [^ ]* *//p' "$scratch/out") <(sed -n 's/.* <- [^ ]* *//p' "$scratch/out") >/dev/null; then
    [[ $6 == free ]]
  else
    [[ $6 == taken ]]
  fi
}

for ids in free taken; do
  for roles in 'guest peer' 'peer guest' 'guest guest'; do
    read -r first second <<<"$roles"
    check "Captures.linux-cm/$first-$second-ids-$ids" \
      replay linux-cm "$first" '192.0.2.1 2001:db8::1' "$second" '192.0.2.2 2001:db8::2' "$ids"
    check "Captures.qemu-guest/$first-$second-ids-$ids" \
      replay qemu-guest "$first" 192.0.2.10 "$second" 192.0.2.2 "$ids"
  done
done
((failures == 0))
