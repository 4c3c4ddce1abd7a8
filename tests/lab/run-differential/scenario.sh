# shellcheck shell=bash disable=SC2034,SC2154
# One program's good and bad librdmacm calls give the same results on the kernel's CM and under madmux-run.

LAB_LIMIT=1500 LAB_TIMEOUT=400

# differential PART OWN-HOST PEER-HOST: prints the command line.
differential() { echo "lab-differential $1 $(ip_of "$2") $(ip6_of "$2") $(ip_of "$3") $(ip6_of "$3")"; }

meeting_is_open() { [[ -n $(ss -Htl sport 7299) ]]; }

# paired NAME SERVER-HOST CLIENT-HOST
paired() { pair "$@" "$(differential server "$2" "$3")" "$(differential client "$3" "$2")" meeting_is_open; }

# single PART NAME PEER-HOST
single() {
  local command
  read -ra command <<<"$(differential "$1" "$LAB_ROLE" "$3")"
  "${launcher[@]}" "${command[@]}" >"$LAB_OUT/$2.$1" 2>&1
}

# same BASELINE TRANSCRIPT
same() { file_has "$LAB_OUT/$1" $'\ndone$' && diff -U 4 "$LAB_OUT/$1" "$LAB_OUT/$2" >&2; }

# The addresses that cases.hpp names.
set_up() {
  setup_peer_host
  must ip neighbour add 192.0.2.77 lladdr 52:54:00:00:00:77 dev eth0
  must ip link set eth1 up
  add_address 198.51.100.9 eth1
  barrier up
}

host_a() {
  set_up
  single alone kernel host_b
  paired kernel host_a host_b
  switch_to_daemon
  single silent madmux host_b &
  local silent=$!

  single alone madmux host_b
  check "calls with no peer, the event descriptor and raw commands" same kernel.alone madmux.alone
  paired madmux-server host_a host_b
  check "the server, against the kernel's CM" same kernel.server madmux-server.server
  check "what the kernel's client sees of it" same kernel.client madmux-server.client
  paired madmux-client host_b host_a
  check "the client, against the kernel's CM" same kernel.client madmux-client.client
  check "what the kernel's server sees of it" same kernel.server madmux-client.server
  paired madmux-local host_a host_a
  await baselines
  check "the server, with both ends on one host" same kernel-local.server madmux-local.server
  check "the client, with both ends on one host" same kernel-local.client madmux-local.client
  succeeds $silent
  check "a peer that never answers" same kernel.silent madmux.silent
  check "the kernel's CM stayed unloaded" kernel_cm_is_absent
}

host_b() {
  set_up
  single silent kernel host_a &
  local silent=$!
  paired kernel host_a host_b
  paired kernel-local host_b host_b
  paired madmux-server host_a host_b
  paired madmux-client host_b host_a
  succeeds $silent
  announce baselines
}
