# shellcheck shell=bash
# What madmuxctl doctor finds, and its remedies.

# finds LEVEL CHECK REGEX [OPTION...]: doctor reports that, with a command. Sets FIX.
finds() {
  local status=0
  madmuxctl --json doctor "${@:4}" >"$LAB_OUT/doctor.json" || status=$?
  FIX=$(jq -er --arg level "$1" --arg check "$2" --arg text "$3" \
    'first(.[] | select(.level == $level and .check == $check and (.text | test($text)))).fix' \
    "$LAB_OUT/doctor.json") && [[ $1 != problem || $status == 1 ]] && return
  cat "$LAB_OUT/doctor.json" >&2
  return 1
}

mend() { sh -c "$FIX"; }

# is_well [OPTION...]: doctor finds no problem.
is_well() { madmuxctl doctor "$@" >"$LAB_OUT/doctor.txt"; }

# silent_on REGEX [OPTION...]: doctor runs, and says nothing of the kind.
silent_on() {
  madmuxctl doctor "${@:2}" >"$LAB_OUT/doctor.txt"
  file_has "$LAB_OUT/doctor.txt" 'ib_umad is' && not file_has "$LAB_OUT/doctor.txt" "$1"
}
