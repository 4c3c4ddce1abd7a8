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
