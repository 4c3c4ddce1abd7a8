# shellcheck shell=bash disable=SC2034,SC2154
# One program's good and bad librdmacm calls give the same results on the kernel's CM and under madmux-run, with and without a daemon.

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

asks_for_restart() { exited "$1" || (($(grep -c 'waiting for a restart' "$LAB_OUT/$2.habits") > $3)); }

# habits NAME: whenever the program asks, the daemon is killed and started, if there is one.
habits() {
  local answers restarts=0
  : >"$LAB_OUT/$1.habits"
  exec {answers}> >(single habits "$1" host_b)
  local program=$!
  while wait_until asks_for_restart $program "$1" $((restarts++)) && ! exited $program; do
    if [[ $1 == madmux ]]; then
      stop_daemon KILL
      start_daemon --socket-mode 0666
    fi
    echo >&$answers
  done
  exec {answers}>&-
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

# With no daemon, where the preload only looks on.
direct() {
  local launcher=(madmux-run)
  single alone direct host_b
  check "with no daemon: calls with no peer" same kernel.alone direct.alone
  habits direct
  check "with no daemon: the habits of daemons" same kernel.habits direct.habits
  paired direct host_a host_a
  await local-baseline
  check "with no daemon: the server" same kernel-local.server direct.server
  check "with no daemon: the client" same kernel-local.client direct.client
}

host_a() {
  set_up
  single alone kernel host_b
  must chmod 666 /dev/infiniband/{rdma_cm,uverbs0}
  habits kernel
  paired kernel host_a host_b
  direct
  switch_to_daemon --socket-mode 0666
  single silent madmux host_b &
  local silent=$!

  single alone madmux host_b
  check "calls with no peer, the event descriptor, raw commands and multicast" same kernel.alone madmux.alone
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
  habits madmux
  check "the habits of daemons" same kernel.habits madmux.habits
  check "the kernel's CM stayed unloaded" kernel_cm_is_absent
}

host_b() {
  set_up
  single silent kernel host_a &
  local silent=$!
  paired kernel host_a host_b
  paired kernel-local host_b host_b
  announce local-baseline
  paired madmux-server host_a host_b
  paired madmux-client host_b host_a
  succeeds $silent
  announce baselines
}
