# shellcheck shell=bash
# Named groups of held connections (tests/lab/hold.cpp). Any machine can see how a group is doing.

declare -A holder_pids

# hold NAME connect|accept ADDRESS PORT COUNT
hold() {
  lab-hold "${@:2}" >"$LAB_OUT/$1.hold" &
  holder_pids[$1]=$!
}

# holder_says NAME TEXT: waits for it to print that.
holder_says() { wait_until file_has "$LAB_OUT/$1.hold" "$2"; }

# The last two work on the machine that started the group.
holder_ends() { succeeds "${holder_pids[$1]}"; }
disconnect() { kill -USR1 "${holder_pids[$1]}" && holder_ends "$1"; }
