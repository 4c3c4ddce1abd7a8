# shellcheck shell=bash disable=SC2034,SC2154
# On InfiniBand, librdmacm's calls give the same results as on the kernel's CM, and its programs work, on both back ends.
# shellcheck source=tests/lab/infiniband/subnet.sh
source "$LAB_HERE/subnet.sh"
# shellcheck source=tests/lab/run-differential/transcripts.sh
source "$LAB_HERE/../run-differential/transcripts.sh"
# shellcheck source=tests/lab/direct/cases.sh
source "$LAB_HERE/../direct/cases.sh"

LAB_LIMIT=1200 LAB_TIMEOUT=90

in_partition() { A_IP=$A_PARTITION_IP B_IP=$B_PARTITION_IP "$@"; }
with_gids() { A_IP6=$A_GID B_IP6=$B_GID "$@"; }

# transcripts NAME: host_a is the server in those named "in", and the client in those named "out".
transcripts() {
  barrier "$1"
  on_a single alone "$1" host_b
  paired "$1.ip-in" host_a host_b
  paired "$1.ip-local" host_a host_a
  in_partition paired "$1.partition-out" host_b host_a
  with_gids paired "$1.gids-in" host_a host_b native-
  with_gids paired "$1.gids-out" host_b host_a native-
  with_gids paired "$1.gids-local" host_a host_a native-
}

# At last, since a new subnet manager also upsets IPoIB.
subnet_transcript() { on_a in_partition with_gids with_restarts subnet "$1"; }

is_member() { (($(<$ADAPTER/memberships) > memberships)); }

# compare NAME TITLE
compare() {
  local baseline
  for baseline in "$LAB_OUT"/linux.*; do
    baseline=${baseline##*/}
    check "$2: ${baseline#linux.}" same "$baseline" "$1.${baseline#linux.}"
  done
}

# program NAME TITLE COMMAND-LINE SERVER-OPTIONS CLIENT-OPTIONS READY...: as an ordinary user.
# @ stands for the number of the server's host, and @own for the client's.
program() {
  local server client memberships status launcher=()
  [[ $LAB_ROLE != host_a ]] ||
    launcher=(setpriv --reuid 1000 --regid 1000 --clear-groups /opt/madmux/tools/run/madmux-run --through-daemon)
  for server in 1 2; do
    local hosts=(host_a host_b)
    ((server == 1)) || hosts=(host_b host_a)
    client=${5//@own/$((3 - server))} memberships=$(<$ADAPTER/memberships)
    pair "$1.${3// /}.$server" "${hosts[@]}" "$3 ${4//@/$server}" "$3 ${client//@/$server}" "${@:6}"
    status=$?
    on_a check "$2: $3 moves data with its server on ${hosts[0]}" equal $status 0
  done
}

# through_daemon kernel|madmux TITLE
through_daemon() {
  on_a use_back_end "$1"
  transcripts "madmux-$1"
  program "$1" "$2" ucmatose "" "-s 10.1.0.@" cm_listens 7471
  program "$1" "$2" "ucmatose -f gid" "-b fe80::ab:0:0:@" "-s fe80::ab:0:0:@" ucmatose_listens
  program "$1" "$2" udaddy "" "-s 10.1.0.@" cm_listens 7174
  program "$1" "$2" "mckey -m 239.1.2.3" "-b 10.1.0.@" "-s -b 10.1.0.@own" is_member
  subnet_transcript "madmux-$1"
  on_a compare "madmux-$1" "$2"
}

both_hosts() {
  setup_subnet_host
  must ip link set eth0 up
  add_address 198.51.100.9 eth0 # which cases.hpp names
  on_a install_for_all
  transcripts linux
  subnet_transcript linux
  through_daemon kernel --kernel-cm
  through_daemon madmux "a held device"
}

host_a() { both_hosts; }
host_b() { both_hosts; }
