# shellcheck shell=bash disable=SC2034
# Runs the cases of lab-hand-off, and the example server for Debian's rdma_client.

# Those that hold on every path and device.
COMMON_CASES=(request_keeps_its_data closing_rejects number_is_used_again listener_keeps_its_backlog
  listener_is_passed_on listener_ends_with_its_backlog listeners_of_twins forked_worker)
ROCE_CASES=("${COMMON_CASES[@]}" datagram_request withdrawn_request listener_under_load)
DIRECT_CASES=(altered_hand_off out_of_descriptors confined_worker real_device disconnect_in_handler)
case_port=8000

# What a program is started with to be in the place under test, such as a container.
place=()

# try_cases LABEL ADDRESS CASE...
try_cases() {
  local name
  for name in "${@:3}"; do
    check "$1: ${name//_/ }" \
      "${place[@]}" timeout "$LAB_TIMEOUT" madmux-run lab-hand-off "$2" $((case_port += 10)) "$name"
  done
}

# Where another user can read them, wherever the build is.
install_for_all() {
  must install -D -t /opt/madmux/tools/run "$LAB_BUILD/tools/run/madmux-run"
  must install -D -t /opt/madmux/client/preload "$LAB_BUILD/client/preload/libmadmux-preload.so"
  must install -t /opt/madmux /run/lab/bin/rdmacm-server
  open_devices
}

open_devices() { must chmod 666 /dev/infiniband/{rdma_cm,uverbs*}; }

# These two run on the peer. Each takes ADDRESS PORT COUNT.
clients() {
  local lanes=()
  for _ in 1 2; do
    for ((n = 0; n < $3 / 2; n++)); do timeout "$LAB_TIMEOUT" rdma_client -s "$1" -p "$2"; done &
    lanes+=($!)
  done
  wait "${lanes[@]}"
}
echoed() { clients "$@" 2>&1 | grep -c 'end 0'; }

port_listens() { [[ $("${place[@]}" rdma resource show cm_id) =~ state\ LISTEN[^$'\n']*:$1\  ]]; }

# serves_clients LABEL ADDRESS COUNT
serves_clients() {
  local name=server-$((++case_port))
  "${place[@]}" /opt/madmux/tools/run/madmux-run /opt/madmux/rdmacm-server $case_port nobody >>"$LAB_OUT/$name.out" 2>&1 &
  local server=$!
  must wait_until port_listens $case_port
  check "$1: $3 of Debian's rdma_client get their echo" equal "$(at_peer echoed "$2" $case_port "$3")" "$3"
  check "$1: each from a worker that ran as nobody" says_times "$name" 'of user 65534: RDMA_CM_EVENT_DISCONNECTED' "$3"
  kill $server
}

# daemon_in_container LABEL DEVICE ADDRESS: as an ordinary user, with a pid namespace of its own.
daemon_in_container() {
  must install -t /opt/madmux /run/lab/bin/{madmuxd,madmuxctl,echo-server} "$LAB_BUILD/client/libmadmux.so.0"
  must install -d -o 1001 /run/pod
  # shellcheck disable=SC2016
  start pod "${place[@]}" unshare --pid --fork --mount-proc setpriv --reuid 1001 --regid 1001 --clear-groups --pdeathsig KILL \
    env PATH=/opt/madmux:/usr/bin LD_LIBRARY_PATH=/opt/madmux MADMUX_RUNTIME_DIR=/run/pod bash -c \
    'madmuxd --kernel-cm & read -r && madmuxctl ports && exec echo-server 7000'
  must says pod ' ready'
  feed pod go
  check "$1: a daemon in the container has the port" says pod "$2-1 [^"$'\n'"]*active"
  must says pod listening
  check "$1: and a libmadmux server there moves data" at_peer round_trip linux-echo connect "$3" 7000
  stop pod KILL
}
