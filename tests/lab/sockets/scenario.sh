# shellcheck shell=bash disable=SC2034,SC2154
# RDMA sockets on Soft-RoCE with no daemon: the library's cases, rping, an SMB-like server and nvme-rdma.
# shellcheck source=tests/lab/sockets/cases.sh
source "$LAB_REPO/tests/lab/sockets/cases.sh"

LAB_PACKAGES="fio python3"

host_a() {
  setup_peer_host
  add_second_device
  must at_peer add_second_device
  copy_for_all

  start_rping_server ::
  check "each ping of Debian's rping is served by a new process" pings "$A_IP"
  check "and over IPv6, with the largest pings" pings "$A_IP6" -S 65535
  check "and on the second device" pings "$A_SECOND_IP"
  must stop rping KILL
  check "the proxy ends with its server" wait_until no_proxy_runs

  run_tests 'Sockets.*:RoceSockets.*'
  run_tests 'Passing.*'
  serves_sessions
  serves_nvme 40
  dismiss_peer
}

# session_process CLIENT UID SESSION: prints the one process that has answered on both devices.
session_process() {
  local answer="$2 $3: pid ([0-9]+) uid $2 at"
  says "$1" "$answer $A_IP from rxe0.$answer $A_SECOND_IP from rxe1" && equal "${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}" &&
    echo "${BASH_REMATCH[1]}"
}

serves_sessions() {
  local alice bob
  start smb lab-smb serve 445 /usr/bin/python3 -IS $OPT/smb_worker.py
  must says smb listening
  must at_peer start alice lab-smb connect 445 1001 red "$A_IP" "$A_SECOND_IP"
  must at_peer start bob lab-smb connect 445 1002 blue "$A_IP" "$A_SECOND_IP"
  alice=$(session_process alice 1001 red) bob=$(session_process bob 1002 blue)
  check "a session's connections on two devices reach one process of its user" test -n "$alice"
  check "those of a second client at the same address reach another user's" test -n "$bob" -a "$bob" != "$alice"
  check "madmuxctl names each connection's holder, and not the proxy" \
    owners_are connections "$(jq -nc "[[$alice], [$alice], [$bob], [$bob]] | sort")"
  check "and finds a holder's connections by its pid" owners_are connections "[[$bob],[$bob]]" --pid "$bob"
  check "it names the listener's holder too" owners_are listeners "[[${pids[smb]}]]"
  must stop smb KILL
  must at_peer feed alice again
  check "the connections outlive the listener" says_times alice "again: pid $alice " 2
  must at_peer finishes alice
  must at_peer finishes bob
}
