# shellcheck shell=bash disable=SC2034,SC2154
# RDMA sockets on a device that the daemon holds, and across kill -9 of the daemon.
# shellcheck source=tests/lab/sockets/cases.sh
source "$LAB_HERE/sockets/cases.sh"

host_a() {
  setup_daemon_host
  start_daemon --socket-mode 666
  copy_for_all
  start_rping_server 0.0.0.0
  check "each ping of Debian's rping is served by a new process" pings "$A_IP"
  outlives_the_daemon
  # The preload is for the cases' peers, which use librdmacm.
  run_tests 'Sockets.*:RoceSockets.*' LD_PRELOAD=$OPT/client/preload/libmadmux-preload.so
  check "the kernel's CM stayed unloaded" kernel_cm_is_absent
  dismiss_peer
}

has_served() { (($(processes_so_far) >= $1)); }
goes_on() { wait_until has_served $(($(processes_so_far) + 5)); }

# All of socket-rping's processes but the listener.
shows_the_holders() {
  owners_are connections "[[$(pgrep -x socket-rping | grep -vx "${pids[rping]}" | paste -sd,)]]" --state established
}

outlives_the_daemon() {
  must at_peer start endless chrt --fifo 1 rping -c -a "$A_IP" -p 7174 -V
  must goes_on
  stop_daemon KILL
  check "pings go on while the daemon is dead" goes_on
  start_daemon --socket-mode 666
  check "and when it is back" goes_on
  must at_peer signal endless STOP
  check "madmuxctl names the processes that hold the socket, and not the proxy" wait_until shows_the_holders
  check "and the listener's holder" owners_are listeners "[[${pids[rping]}]]" --pid "${pids[rping]}"
  must at_peer stop endless KILL
  check "the peer's end reaches the server" shows connections 'map(select(.state == "established")) | length' 0
  check "the listener still serves" pings "$A_IP"
}
