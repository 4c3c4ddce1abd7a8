# shellcheck shell=bash disable=SC2154
# What the sockets* scenarios try on each back end.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_REPO/tests/lab/library/helpers.sh"

OPT=/opt/madmux
AS_NOBODY=(prlimit --memlock=8388608 setpriv --reuid nobody --regid nogroup --clear-groups)

# The clone may be closed to other users.
copy_for_all() {
  must mkdir -p $OPT
  must env -C "$LAB_BUILD" cp -L --parents -t $OPT client/{libmadmux.so.0,preload/libmadmux-preload.so,examples/socket-rping} \
    src/proxy/madmux-proxy tests/lab/sockets/lab-socket-tests
  must cp "$LAB_REPO/tests/lab/sockets/smb_worker.py" $OPT
  must chmod -R a+rX $OPT
  must chmod 666 /dev/infiniband/*
}

# run_tests FILTER [VARIABLE=VALUE...]: as an ordinary user. Each case counts as a check.
run_tests() {
  local status=0 verdict name log=$LAB_OUT/tests.${1%%.*}.log
  timeout $((3 * LAB_TIMEOUT)) "${AS_NOBODY[@]}" env ADDRESS="$A_IP" "${@:2}" $OPT/tests/lab/sockets/lab-socket-tests \
    --gtest_filter="$1" >"$log" 2>&1 || status=$?
  while read -r verdict name; do
    check "$name" equal "$verdict" OK
  done < <(sed -nE 's/^\[ +(OK|FAILED) +\] ([^ ]+) \(.*/\1 \2/p' "$log")
  check "the cases $1 run to their end" equal "$status $(grep -c '^\[  PASSED  \] [1-9]' "$log")" "0 1" || tail -n 20 "$log"
}

start_rping_server() {
  start rping "${AS_NOBODY[@]}" $OPT/client/examples/socket-rping "$1" 7174
  require "socket-rping listens on $1, as an ordinary user" says rping '^listening'
}

processes_so_far() { grep '^pid ' "$LAB_OUT/rping.out" | sort -u | wc -l; }

# pings ADDRESS [OPTION...]: Debian's client gets five, each from a process of its own. run-programs.sh explains chrt.
pings() {
  local before
  before=$(processes_so_far)
  prints rdma-ping-4 at_peer timeout "$LAB_TIMEOUT" chrt --fifo 1 rping -c -a "$1" -p 7174 -C 5 -V -v "${@:2}" &&
    equal "$(processes_so_far)" $((before + 5))
}

# owners_are LISTING PIDS [OPTION...]: the owner_pids of its rows, as sorted JSON. Without a daemon its status is 3.
owners_are() { equal "$(madmuxctl --json "$1" "${@:3}" 2>/dev/null | jq -c 'map(.owner_pids) | sort')" "$2"; }

no_proxy_runs() { ! pgrep --runstates D,R,S -x madmux-proxy >/dev/null; }

# ---- NVMe over Fabrics, with Linux's host on the peer ----

nvme_connect() {
  modprobe nvme-rdma &&
    echo "transport=rdma,traddr=$A_IP,trsvcid=4420,nqn=nqn.2027-01.org.example:madmux,queue_size=32,nr_write_queues=1,keep_alive_tmo=60" \
      >/dev/nvme-fabrics && wait_until test -b /dev/nvme0n1
}

nvme_disconnect() { echo 1 >/sys/class/nvme/nvme0/delete_controller; }

# serves_nvme COMMANDS: the target's process is replaced after that many. fio makes at least 12 times as many.
serves_nvme() {
  start nvme lab-nvme-target "$A_IP" 4420 "$1"
  must says nvme listening
  require "Linux's nvme-rdma connects" at_peer nvme_connect
  check "both I/O queues reach their controller's process" says_times nvme 'queue [12] has reached controller 1' 2
  check "fio writes and verifies" prints 'err= 0.*READ: .*WRITE: ' at_peer timeout "$LAB_TIMEOUT" fio --name=verify --filename=/dev/nvme0n1 \
    --direct=1 --ioengine=libaio --iodepth=8 --rw=randwrite --bsrange=4k-32k --size=16M --number_ios=$((12 * $1)) \
    --verify=crc32c --verify_backlog=16 --verify_fatal=1 --verify_state_save=0 --thread --eta=never
  check "meanwhile the target's process is replaced ten times" test "$(grep -c 'is replaced' "$LAB_OUT/nvme.out")" -ge 10
  check "its answers invalidate the host's keys" says nvme 'invalidated [1-9]'
  at_peer dmesg >"$LAB_OUT/nvme.dmesg"
  check "the kernel logs one controller" has_lines "$LAB_OUT/nvme.dmesg" 'new ctrl' 1
  check "and no error or reconnect" not grep -iE 'nvme.*(reconnect|recovery|error|fail|timeout|bogus)' "$LAB_OUT/nvme.dmesg"
  must at_peer nvme_disconnect
  check "the host's disconnect is an end of file on each queue" says_times nvme disconnected 3
  must stop nvme
}
