# shellcheck shell=bash disable=SC2154
# Running the parts of lab-differential, and comparing what they print.

# differential PART OWN-HOST PEER-HOST: prints the command line.
differential() { echo "lab-differential $1 $(ip_of "$2") $(ip6_of "$2") $(ip_of "$3") $(ip6_of "$3")"; }

meeting_is_open() { [[ -n $(ss -Htl sport 7299) ]]; }

# paired NAME SERVER-HOST CLIENT-HOST [native-]
paired() {
  pair "${@:1:3}" "$(differential "${4:-}server" "$2" "$3")" "$(differential "${4:-}client" "$3" "$2")" meeting_is_open
}

# single PART NAME PEER-HOST
single() {
  local command
  read -ra command <<<"$(differential "$1" "$LAB_ROLE" "$3")"
  timeout -k 5 "$LAB_TIMEOUT" "${launcher[@]}" "${command[@]}" >"$LAB_OUT/$2.$1" 2>&1
}

asks_for_restart() { exited "$1" || (($(grep -c 'waiting for a restart' "$LAB_OUT/$2") > $3)); }

# with_restarts PART NAME: whenever the program asks, the daemon is killed and started, if there is one.
with_restarts() {
  local answers restarts=0
  : >"$LAB_OUT/$2.$1"
  exec {answers}> >(single "$1" "$2" host_b)
  local program=$!
  while wait_until asks_for_restart $program "$2.$1" $((restarts++)) && ! exited $program; do
    if [[ $2 == madmux* ]]; then
      stop_daemon KILL
      start_daemon --socket-mode 0666
    fi
    echo >&$answers
  done
  exec {answers}>&-
}

# same BASELINE TRANSCRIPT
same() { file_has "$LAB_OUT/$1" $'\ndone$' && diff -U 4 "$LAB_OUT/$1" "$LAB_OUT/$2" >&2; }
