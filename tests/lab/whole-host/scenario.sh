# shellcheck shell=bash disable=SC2034,SC2119
# madmuxctl lists every CM ID of the host with its owners, with and without a daemon.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_REPO/tests/lab/library/helpers.sh"

host_a() {
  setup_peer_host
  add_second_device
  without_a_daemon
  after_forks
  after_a_hand_off
  as_an_ordinary_user
  beside_a_daemon
  dismiss_peer
}

# has LISTING PORT FILTER VALUE: jq's FILTER makes VALUE of the rows for that port.
has() {
  equal "$("${ctl[@]}" --json "$1" --service "$2" 2>/dev/null | jq -c "map($3)")" "$4"
}
ctl=(madmuxctl)

child_of() { says "$1" child && sed -n 's/^child //p' "$LAB_OUT/$1.out"; }

without_a_daemon() {
  start plain linux-echo serve 7000
  must says plain listening
  local pid=${pids[plain]}
  check "a wildcard listener on two devices is one row, with its owner" \
    has listeners 7000 '[.creator_pid, .owner_pids, .owners_note, .command, .devices]' \
    "[[$pid,[$pid],null,\"linux-echo\",[\"rxe0\",\"rxe1\"]]]"
  check "the status still says that no daemon runs" equal "$(madmuxctl listeners &>/dev/null; echo $?)" 3
  must at_peer start client linux-echo connect "$A_IP" 7000
  must at_peer echoes client
  check "an accepted connection has its peer, state and owner" \
    has connections 7000 '[.state, .role, .port, .remote_gid, .owner_pids]' \
    "[[\"established\",\"passive\",\"rxe0-1\",\"::ffff:$B_IP\",[$pid]]]"
  check "and the peer lists its end" prints "established +$B_IP +$A_IP +tcp:7000 +linux-echo .* active" \
    at_peer eval 'madmuxctl connections; true'
  check "filters leave it out" \
    equal "$(for filter in '--pid 1' '--name x' '--port rxe1' '--gid 10.0.0.1' '--state closing'; do
      eval "madmuxctl connections -n $filter 2>/dev/null"
    done)" ""
  check "doctor finds no fault with that server" is_well --pid "$pid"
  check "and says what it has" file_has "$LAB_OUT/doctor.txt" "linux-echo .pid $pid. uses .* 1 listener and 1 connection"
  check "disconnect says who can end it" fails_with 'only its owner' \
    madmuxctl disconnect "$(madmuxctl connections -n -o id 2>/dev/null)"

  must modprobe -a configfs nvmet-rdma
  mountpoint -q /sys/kernel/config || must mount -t configfs none /sys/kernel/config
  must start_nvme_port
  check "a module's listener has the module" has listeners 4420 '[.module, .creator_pid, .owners_note]' '[["nvmet_rdma",null,null]]'
}

start_nvme_port() {
  local nvmet=/sys/kernel/config/nvmet
  local port=$nvmet/ports/1
  mkdir $nvmet/subsystems/lab $port && echo rdma >$port/addr_trtype && echo ipv4 >$port/addr_adrfam &&
    echo "$A_IP" >$port/addr_traddr && echo 4420 >$port/addr_trsvcid && ln -s $nvmet/subsystems/lab $port/subsystems/lab
}

after_forks() {
  local child
  start shared lab-forker "$A_IP" 7001 share
  child=$(child_of shared)
  check "a child that shares the event channel is an owner" \
    has listeners 7001 '[.owner_pids, .owners_note]' "[[[${pids[shared]},$child],null]]"
  check "--pid finds the listener by that child" prints tcp:7001 eval "madmuxctl listeners --pid $child; true"
  start detached lab-forker "$A_IP" 7002 detach
  child=$(child_of detached)
  must succeeds "${pids[detached]}"
  check "once the creator has ended, the child is only a possible owner" \
    has listeners 7002 "[.creator_pid, .owner_pids, any(.possible_owner_pids[]; . == $child)]" '[[null,null,true]]'
  start threaded lab-forker :: 7003 thread
  must says threaded ready
  check "an ID that a thread made has the thread's process" has listeners 7003 .creator_pid "[${pids[threaded]}]"
  start bound lab-forker "$A_IP" 7004 bind
  must says bound ready
  check "a port that is only bound shows who has it" has listeners 7004 '[.state, .owner_pids]' "[[\"bound\",[${pids[bound]}]]]"
  check "and doctor does not take it for a listener" finds problem listener 'no program listens' --service 7004
}

after_a_hand_off() {
  must chmod 666 /dev/infiniband/{rdma_cm,uverbs*}
  must install -D -t /opt/madmux/tools/run "$LAB_BUILD/tools/run/madmux-run"
  must install -D -t /opt/madmux/client/preload "$LAB_BUILD/client/preload/libmadmux-preload.so"
  must install -t /opt/madmux /run/lab/bin/{rdmacm-server,madmuxctl}
  start giver /opt/madmux/tools/run/madmux-run /opt/madmux/rdmacm-server 7005 nobody
  must wait_until listening 7005
  must at_peer start handed linux-echo connect "$A_IP" 7005
  must at_peer echoes handed
  WORKER=$(<"/proc/${pids[giver]}/task/${pids[giver]}/children") WORKER=${WORKER% }
  check "control: the kernel names the giver" prints "CONNECT ps TCP pid ${pids[giver]} .*:7005" rdma resource show cm_id
  check "madmuxctl names the worker, and its user" \
    has connections 7005 '[.creator_pid, .owner_pids, .owners_note, .uid]' "[[${pids[giver]},[$WORKER],null,65534]]"
  check "and the giver for the listener" has listeners 7005 '[.owner_pids, .owners_note]' "[[[${pids[giver]}],null]]"
}

as_an_ordinary_user() {
  local ctl=(setpriv --reuid 1001 --regid 1001 --clear-groups /opt/madmux/madmuxctl)
  check "an ordinary user sees the QP's process, and that there may be more" \
    has connections 7005 '[.owner_pids, (.owners_note | test("closed to this user"))]' "[[[$WORKER],true]]"
  check "and is not told that a creator is the owner" has listeners 7001 '[.creator_pid, .owner_pids]' "[[${pids[shared]},null]]"
}

beside_a_daemon() {
  local round
  DAEMON_PORTS=(--kernel-cm)
  start_daemon
  start served echo-server 7010
  must says served listening
  must at_peer start guest linux-echo connect "$A_IP" 7010
  must at_peer echoes guest
  for round in "with a daemon" "after its restart"; do
    check "$round: its client's listener is listed once" has listeners 7010 .owner_pids "[[${pids[served]}]]"
    check "$round: and so is the connection" has connections 7010 .creator_pid "[${pids[served]}]"
    check "$round: the kernel's other users are there too" has connections 7000 '[.daemon, .owner_pids]' "[[null,[${pids[plain]}]]]"
    [[ $round == after* ]] || crash_and_restart_daemon
  done
  check "doctor finds no fault with a plain server" is_well --pid "${pids[plain]}"
  check "--daemon leaves the kernel's other users out" \
    equal "$(madmuxctl listeners -n -o service --daemon "$(madmuxctl status -n -o daemon)")" tcp:7010
  madmuxctl listeners >"$LAB_OUT/listeners.txt" 2>&1
  madmuxctl connections >"$LAB_OUT/connections.txt" 2>&1
}
