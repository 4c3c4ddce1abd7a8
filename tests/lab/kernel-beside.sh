# shellcheck shell=bash disable=SC2034,SC2119
# --kernel-cm beside a held device and the kernel's own users: one listener for both, NVMe-oF, and kill -9.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"

LAB_MEMORY=1536
NVMET=/sys/kernel/config/nvmet

# The daemon holds rxe1, and the kernel's CM gets rxe0.
host_a() {
  setup_daemon_host
  add_second_device
  must at_peer add_second_device
  DAEMON_PORTS=(-d rxe1 --kernel-cm --return-timeout "$LAB_TIMEOUT")
  start_daemon
  start any echo-server 7000
  must says any listening
  module_comes_later
  covers_both
  shares_ports
  hands_off_beside_nvme
  survives_kills
  operator_ends_one
  leaves_nothing
  dismiss_peer
}

module_comes_later() {
  require "doctor finds that rdma_ucm is missing" wait_until finds problem kernel_cm 'cannot use the kernel'
  must mend
  check "its command gives the daemon the other device" \
    shows ports 'map([.port, .backend, .state]) | sort' '[["rxe0-1","kernel","active"],["rxe1-1","madmux","active"]]'
  check "doctor finds no fault then" wait_until is_well
  check "and says that only the held device serves guests" \
    file_has "$LAB_OUT/doctor.txt" 'rxe1-1 serves guests.*rxe0-1 serves programs|rxe0-1 serves programs.*rxe1-1 serves guests'
}

# served_on DEVICE HOST
served_on() { at_peer round_trip linux-echo connect "$2" 7000 && says any "request on $1 port 1"; }

covers_both() {
  must wait_until listening 7000
  check "one listener serves the kernel's device" served_on rxe0 "$A_IP"
  check "and the held one" served_on rxe1 "$A_SECOND_IP"
  check "madmuxctl says so" shows listeners 'map(.backend)' '["both"]'

  start run madmux-run linux-echo serve 7002
  must says run listening
  must at_peer start first linux-echo connect "$A_IP" 7002
  must at_peer start second linux-echo connect "$A_SECOND_IP" 7002
  check "one process under madmux-run moves data on the kernel's device" at_peer echoes first
  check "and on the held one" at_peer echoes second
  check "madmuxctl gives each its back end and its true owner" \
    shows connections 'map(select(.service_port == 7002) | [.backend, .owner_pids]) | sort' \
    "[[\"kernel\",[${pids[run]}]],[\"madmux\",[${pids[run]}]]]"
  check "while the kernel knows only the daemon" prints 'state CONNECT ps TCP pid [0-9]+ comm madmux-worker' rdma resource show cm_id
  must stop run KILL
  check "the first peer is told when it is killed" says first DISCONNECTED
  check "and the second" says second DISCONNECTED
}

shares_ports() {
  start plain linux-echo serve 7003
  must says plain listening
  check "a plain librdmacm server works beside the daemon" at_peer round_trip linux-echo connect "$A_IP" 7003
  check "doctor knows of it" prints "linux-echo .* listens for tcp:7003" madmuxctl doctor --gid "$A_IP" --service 7003
  check "but not on the held device" finds problem listener 'nothing listens' --gid "$A_SECOND_IP" --service 7003
  check "nor on another port" finds problem listener 'nothing listens' --gid "$A_IP" --service 7009
  check "a program is refused its port" fails_with 'is taken' timeout "$LAB_TIMEOUT" echo-server 7003
  check "and it is refused a program's" fails_with 'in use|assign' timeout "$LAB_TIMEOUT" linux-echo serve 7000
  must stop plain
  start heir echo-server 7003
  check "the port is free once it has gone" says heir listening
  must stop heir
  check "a program's port is free for the kernel's users when madmux_close returns" close-and-bind "$A_IP" 7006 200
}

start_nvme_target() {
  local subsystem=$NVMET/subsystems/lab port=$NVMET/ports/1
  head -c 1048576 /dev/urandom | tee /run/disk >"$LAB_OUT/disk"
  must modprobe -a configfs nvmet-rdma
  mountpoint -q /sys/kernel/config || must mount -t configfs none /sys/kernel/config
  mkdir -p "$subsystem/namespaces/1" "$port" && echo 1 >"$subsystem/attr_allow_any_host" &&
    printf /run/disk >"$subsystem/namespaces/1/device_path" && echo 1 >"$subsystem/namespaces/1/buffered_io" &&
    echo 1 >"$subsystem/namespaces/1/enable" && echo rdma >"$port/addr_trtype" && echo ipv4 >"$port/addr_adrfam" &&
    echo "$A_IP" >"$port/addr_traddr" && echo 4420 >"$port/addr_trsvcid" && ln -s "$subsystem" "$port/subsystems/lab"
}

# These two run on the peer.
attach_nvme() {
  modprobe nvme-rdma &&
    echo "transport=rdma,traddr=$A_IP,trsvcid=4420,nqn=lab,nr_io_queues=1,queue_size=16,keep_alive_tmo=$LAB_TIMEOUT" \
      >/dev/nvme-fabrics && wait_until test -b /dev/nvme0n1
}
read_nvme() {
  while dd if=/dev/nvme0n1 bs=64k count=2 iflag=direct status=none | cmp -n 131072 - "$LAB_OUT/disk"; do echo good; done
  echo bad
}

nvme_reads() { grep -c good "$LAB_OUT/reader.out"; }
has_read() { (($(nvme_reads) >= $1)); }
nvme_goes_on() { wait_until has_read $(($(nvme_reads) + 2)) && not file_has "$LAB_OUT/reader.out" bad; }

hands_off_beside_nvme() {
  local id
  must start_nvme_target
  require "the peer logs in to NVMe-oF on the device that the daemon uses" at_peer attach_nvme
  check "doctor names the kernel's listener" prints "nvmet_rdma listens for tcp:4420" madmuxctl doctor --service 4420
  must at_peer start reader read_nvme
  start_puppet giver
  start_puppet taker
  must prints '^[0-9]+$' ask giver listen tcp "$A_IP" 7001
  must at_peer start passed linux-echo connect "$A_IP" 7001
  must gets giver request device=rxe0
  id=$EVENT_ID
  must tell giver give "$id" /run/taker.socket
  check "NVMe-oF moves data while a request is between processes" nvme_goes_on
  must equal "$(ask taker take)" "$id"
  must tell taker accept "$id"
  must gets taker established
  check "the receiver moves data too" serves taker "$id" passed
  crash_and_restart_daemon
  must has_no_event taker
  check "it does after kill -9 of the daemon" serves taker "$id" passed
  check "and so does NVMe-oF" nvme_goes_on
  must at_peer stop reader
  must stop giver
  must stop taker
}

established() { shows connections "map(select(.state == \"established\" and .service_port == $1)) | length" "$2"; }
peer_has() { equal "$(at_peer rdma resource show cm_id | grep -c "state CONNECT .*:$1 ")" "$2"; }
has_some() { [[ $(madmuxctl --json connections --service "$1") == *established* ]]; }

survives_kills() {
  local round
  must at_peer start server lab-hold accept "$B_IP" 7004 100
  start inbound madmux-run lab-hold accept "$A_IP" 7005 100
  must says server listening
  must says inbound listening
  start outbound madmux-run lab-hold connect "$B_IP" 7004 100
  must at_peer start client lab-hold connect "$A_IP" 7005 100
  must wait_until has_some 7004
  crash_and_restart_daemon
  require "100 connections are made across a kill" says outbound 'established 100'
  require "and 100 accepted" says inbound 'established 100'
  for round in 1 2; do
    crash_and_restart_daemon
    check "kill $round: the requested ones are listed" established 7004 100
    check "kill $round: and the accepted ones" established 7005 100
  done
  check "the peer has all 200" peer_has '700[45]' 200
  check "the listener still serves" at_peer round_trip linux-echo connect "$A_IP" 7000

  stop_daemon KILL
  must at_peer start early linux-echo connect "$A_IP" 7000
  must at_peer signal client USR1
  start_daemon
  check "a request that came while the daemon was away is served" at_peer echoes early
  check "and so are 100 DREQs" says inbound 'closed 100'
  check "which the peer sees answered" says client 'closed 100'
  must signal outbound USR1
  check "the other 100 close from this end" says outbound 'closed 100'
  check "and at the peer" says server 'closed 100'
}

operator_ends_one() {
  must established 7000 1
  check "the operator ends a connection" \
    prints "$B_IP" madmuxctl disconnect "$(madmuxctl --json connections --service 7000 --state established | jq -r '.[0].id')"
  check "and the peer is told" says early DISCONNECTED
}

has_no_ids() { [[ $(rdma resource show cm_id) != *' pid '* ]]; }
keeper_has_ended() { not grep -qsE '^[0-9]+ \(madmux-keeper\) [^Z]' /proc/[0-9]*/stat; }

leaves_nothing() {
  must stop any
  check "the kernel has no ID of the daemon's once the programs have gone" wait_until has_no_ids
  check "the daemon stops" stop_daemon
  check "and leaves no keeper" wait_until keeper_has_ended
}
