# shellcheck shell=bash
# A results file has a line for each test: PASS, FAIL or SKIP, then its name.

# summarize FILE: prints what did not pass, then the totals; fails if any test did.
# If MADMUX_RESULTS names a file, the results are added to it, for the caller's own totals.
summarize() {
  [[ -z ${MADMUX_RESULTS:-} ]] || cat "$1" >>"$MADMUX_RESULTS"
  awk '{ count[$1]++ }
       $1 != "PASS"
       END {
         printf "%d passed, %d failed", count["PASS"], count["FAIL"]
         print count["SKIP"] ? ", " count["SKIP"] " skipped" : ""
         exit count["FAIL"] > 0
       }' "$1"
}

# note_failure FILE STATUS NAME: a runner that failed without naming a test still counts as a failure.
note_failure() {
  (($2 == 0)) || grep -q '^FAIL' "$1" || echo "FAIL $3" >>"$1"
}

# meson_results BUILD: one line for each GoogleTest case. A program that has none, or that fails outside them, counts as one test.
meson_results() {
  jq -r '
    ({OK: "PASS", EXPECTEDFAIL: "PASS", SKIP: "SKIP"}[.result] // "FAIL") as $verdict
    | [.stdout // "" | split("\n")[]
       | capture("\\[ +(?<word>OK|FAILED|SKIPPED) +\\] (?<name>[^ ,]+).* \\([0-9]+ ms\\)$")
       | {OK: "PASS", FAILED: "FAIL", SKIPPED: "SKIP"}[.word] + " " + .name] as $cases
    | $cases[],
      if $cases == [] or ($verdict == "FAIL" and all($cases[]; startswith("FAIL") | not))
      then "\($verdict) \(.name)" else empty end' "$1/meson-logs/testlog.json"
}

# fail_unlisted_skips LIST: copies results, with each skip as a failure unless LIST has it. See .ci/skips.
fail_unlisted_skips() {
  local verdict name allowed
  allowed=$(sed -nE 's/^([^#].*) # .+/\1/p' "$1")
  while read -r verdict name; do
    if [[ $verdict == SKIP ]] && ! grep -qxE -e "$allowed" <<<"$name"; then
      verdict=FAIL name+=" (skipped, and not in $1)"
    fi
    echo "$verdict $name"
  done
}

# meson_test BUILD ARGUMENT...: for a step of CI that counts as one test. It names the cases that did not pass.
meson_test() {
  local status=0
  rm -f "$1/meson-logs/testlog.json"
  meson test -C "$1" --no-rebuild --print-errorlogs --timeout-multiplier 4 "${@:2}" || status=$?
  { ((status)) || echo "PASS its tests"; meson_results "$1" | sed /^PASS/d; } >>"${MADMUX_RESULTS:-/dev/null}"
  return "$status"
}

# meson_complaints BUILD...: the first lines of what the failed programs complained of.
meson_complaints() {
  local build
  for build; do
    [[ ! -s $build/meson-logs/testlog.json ]] || jq -r --arg build "$build" '
      select(.result | IN("OK", "EXPECTEDFAIL", "SKIP") | not)
      | ((.stdout // "") + (.stderr // "") | split("\n")) as $lines
      | (first($lines | to_entries[] | select(.value | test(": Failure$|Sanitizer|runtime error")) | .key) // -20) as $from
      | "== \($build): \(.name): \(.result)", ($lines[$from:][:20][] | .[:200])' "$build/meson-logs/testlog.json"
  done
}
