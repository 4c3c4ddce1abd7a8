#!/bin/bash
# tools/demo shows a whole handshake, decoded, and leaves nothing behind. Arguments go to tools/demo.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
output=$(TMPDIR=$scratch tools/demo "$@")
echo "$output"

received=$(awk '$3 == "<-" { printf "%s:%s ", $2, $5 }' <<<"$output")
[[ $received == 'bob:REQ alice:REP bob:RTU alice:REQ bob:REJ alice:REJ bob:DREQ ' ]]
grep -qF 'reason=8 (invalid service ID)' <<<"$output"
[[ -z $(ls -A "$scratch") ]]
