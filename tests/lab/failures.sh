# shellcheck shell=bash disable=SC2034,SC2119
# madmuxctl says why an ordinary user's connections failed, on a held device and then through the kernel's CM.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"

ABSENT=192.0.2.77 SILENT=192.0.2.78 GUEST=192.0.2.10
SENT_PACKETS=/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts

host_a() {
  setup_daemon_host
  must modprobe ib_uverbs
  must install -D -t /opt/madmux/tools/run "$LAB_BUILD/tools/run/madmux-run"
  must install -D -t /opt/madmux/client/preload "$LAB_BUILD/client/preload/libmadmux-preload.so"
  must install -t /opt/madmux /run/lab/bin/linux-echo
  must ip neighbour add $SILENT lladdr 02:00:00:00:00:78 dev eth0
  must at_peer start full linux-echo serve 7001 0
  must says full listening

  start_daemon --socket-mode 0666
  each_failure held
  must stop_daemon
  address_that_libvirt_adds

  must modprobe rdma_ucm
  DAEMON_PORTS=(--kernel-cm)
  start_daemon --socket-mode 0666
  start trace madmuxctl trace
  must says trace listening
  each_failure kernel
  check "trace shows the kernel back end's calls" says trace "$B_IP from kernel-cm/[0-9]+: connect id=[0-9]+ service=tcp:7000 qpn"
  check "and its events" says trace 'from kernel: REJECTED id=[0-9]+ service=tcp:7000 status=8 .invalid service ID. => reported to'
  check "capture says at once what to use" fails_with 'nothing to capture.*tcpdump -i eth0' madmuxctl capture /run/cm.pcap
  must wait_until has_sent_more_than "$(<$SENT_PACKETS)" # the REQ's repeat; doctor may speak before the first
  signal kernel-silent KILL # the kernel counts a message's retries when it stops sending it
  check "doctor reads the kernel's retries" wait_until finds note cm_counters 'made retries .*[0-9] REQ'
  madmuxctl refusals >"$LAB_OUT/refusals.txt"
  madmuxctl doctor >"$LAB_OUT/doctor.txt"
  dismiss_peer
}

as_user=(setpriv --reuid 1001 --regid 1001 --clear-groups /opt/madmux/tools/run/madmux-run --through-daemon)

has_sent_more_than() { (($(<$SENT_PACKETS) > $1)); }

# failed NAME REASON ROLE PEER SERVICE COMMAND: refusals has that for the program that was started as NAME.
failed() {
  shows refusals "map(select(.pid == ${pids[$1]}) | [.reason, .role, if .role == \"active\" then .destination_gid
    else .source_gid end, .service, .command])" "[[\"$2\",\"$3\",\"::ffff:$4\",\"$5\",\"$6\"]]"
}

each_failure() {
  local echo=("${as_user[@]}" /opt/madmux/linux-echo)
  must chmod 666 /dev/infiniband/uverbs*
  start "$1-closed" "${echo[@]}" connect "$B_IP" 7000
  check "$1: a closed port" failed "$1-closed" peer_not_listening active "$B_IP" tcp:7000 linux-echo
  check "$1: doctor tells of it after the process has ended" \
    finds warning failures "to $B_IP for tcp:7000 .*nothing listens" --pid "${pids[$1-closed]}"
  check "$1: the metrics count it" prints 'failures_total.*reason="peer_not_listening". 1' madmuxctl metrics
  check "$1: the log has it" daemon_said "connection to $B_IP for tcp:7000.*peer_not_listening"
  start "$1-refused" "${echo[@]}" connect "$B_IP" 7001
  check "$1: a server's rejection" failed "$1-refused" peer_rejected active "$B_IP" tcp:7001 linux-echo

  start "$1-server" "${echo[@]}" serve 7002 0
  must says "$1-server" listening
  must at_peer start "$1-turned-away" linux-echo connect "$A_IP" 7002
  check "$1: a request that our own server rejects" failed "$1-server" client_rejected passive "$B_IP" tcp:7002 linux-echo
  must stop "$1-server"

  start "$1-absent" "${as_user[@]}" rping -c -a $ABSENT -p 7003 -C 1
  check "$1: a host that does not answer ARP" failed "$1-absent" no_path active $ABSENT tcp:7003 rping
  start "$1-silent" "${echo[@]}" connect $SILENT 7004
  check "$1: doctor names a peer that answers no REQ" wait_until finds warning peer_silent "^$SILENT has left a REQ"
}

# The scenario adds the address, as libvirt does on QEMU's event.
address_that_libvirt_adds() {
  echo '{"policy": [{"gid_prefixes": ["198.51.100.0/24"]}]}' >/run/policy.json
  start_daemon --config /run/policy.json
  must play refused "guest g; g register $GUEST reply=access; g register $A_IP reply=access"
  check "doctor does not take the host's own address for libvirt's" silent_on 'since been added'
  must ip address add $GUEST/32 dev eth0
  require "doctor finds a refused address that has been added since" finds warning refused_address "^$GUEST was refused"
  must mend
  check "its command removes it" not has_address $GUEST
  must stop_daemon
}
