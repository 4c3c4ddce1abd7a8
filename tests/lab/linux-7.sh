# shellcheck shell=bash disable=SC2034,SC2119
# On Linux 7: hand-off, Soft-RoCE in a container, and the calls that came with rdma-core 60.
# Those need such an rdma-core, installed under rdma-core in the build directory.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"
# shellcheck source=tests/lab/direct/cases.sh
source "$LAB_HERE/direct/cases.sh"

LAB_LINUX=7 LAB_IN_CI=no
NEWER=$LAB_BUILD/rdma-core/lib

host_a() {
  require "the hosts run Linux 7" prints '^7\.' uname -r
  setup_peer_host
  install_for_all
  try_cases "with no daemon" "$A_IP" "${ROCE_CASES[@]}" "${DIRECT_CASES[@]}"
  newer_calls "with no daemon"
  in_a_container
  on_a_held_device
  dismiss_peer
}

# newer_calls LABEL
newer_calls() {
  local place=(env "LD_PRELOAD=$NEWER/librdmacm.so.1:$NEWER/libibverbs.so.1")
  if [[ -d $NEWER ]]; then
    try_cases "$1" "$A_IP" user_events
  else
    skip "$1: user events" "there is no newer rdma-core in $NEWER"
  fi
}

# The container has a netdev, and makes the device on it.
in_a_container() {
  local place=(ip netns exec pod)
  must at_peer add_second_device
  must ip netns add pod
  must ip link set eth1 netns pod
  must ip -n pod address add "$A_SECOND_IP/24" dev eth1
  must ip -n pod link set eth1 up
  must ip -n pod link set lo up
  must "${place[@]}" rdma link add rxe1 type rxe netdev eth1
  must wait_until file_has /sys/class/infiniband/rxe1/ports/1/state ACTIVE
  open_devices
  start plain "${place[@]}" rdma_server -p 7100
  must wait_until port_listens 7100
  require "Soft-RoCE works in a container on the plain kernel" prints 'end 0' at_peer timeout "$LAB_TIMEOUT" rdma_client -s "$A_SECOND_IP" -p 7100
  serves_clients "RoCE in a container" "$A_SECOND_IP" 10
  daemon_in_container RoCE rxe1 "$A_SECOND_IP"
}

on_a_held_device() {
  must ip netns delete pod
  switch_to_daemon
  newer_calls "on a held device"
  try_cases "on a held device" "$A_IP" forked_worker
}
