# shellcheck shell=bash
# Named checks, which tools/lab counts.

LAB_OUT=/run/lab

record() {
  echo "$*" >>"$LAB_OUT/checks/$LAB_ROLE"
  echo "$* (at $SECONDS s)" >&2
}

# check NAME COMMAND...: passes if COMMAND succeeds. Either way the scenario goes on.
check() {
  if "${@:2}"; then
    record PASS "$1"
  else
    record FAIL "$1"
    return 1
  fi
}

# require NAME COMMAND...: a check without which the rest makes no sense.
require() { check "$@" || exit 1; }

# skip NAME REASON
skip() { record SKIP "$1: $2"; }

# must COMMAND...: a step of set-up. It counts only if it fails, and then it ends the scenario.
must() { "$@" || abort "set-up: $*"; }

abort() {
  record FAIL "$*"
  exit 1
}

not() { ! "$@"; }

# equal ACTUAL EXPECTED
equal() {
  [[ $1 == "$2" ]] && return
  echo "expected '$2', got '$1'" >&2
  return 1
}

# prints REGEX COMMAND...: COMMAND succeeds, and its output matches.
prints() {
  local output
  output=$("${@:2}" 2>&1) && [[ $output =~ $1 ]] && return
  echo "'${*:2}' should succeed and print /$1/; it printed: $output" >&2
  return 1
}

# fails_with REGEX COMMAND...: COMMAND fails, and its output matches.
fails_with() {
  local output
  ! output=$("${@:2}" 2>&1) && [[ $output =~ $1 ]] && return
  echo "'${*:2}' should fail and print /$1/; it printed: $output" >&2
  return 1
}

# A misspelt helper must not go unnoticed.
command_not_found_handle() {
  record FAIL "$1: no such command; is it built?"
  return 127
}

check_kernel_health() {
  local taint oops=128
  read -r taint </proc/sys/kernel/tainted
  ((!(taint & oops))) || record FAIL "the kernel does not oops; see $LAB_ROLE.dmesg"
}
