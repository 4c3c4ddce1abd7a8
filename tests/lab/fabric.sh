# shellcheck shell=bash
# The lab itself: two kernel CMs reach each other over both cables, one of them under systemd.
# shellcheck disable=SC2034
LAB_SYSTEMD=yes LAB_IN_CI=no

host_a() {
  check "systemd is process 1" file_has /proc/1/comm systemd
  check "a service can be started" systemd-run --quiet --service-type oneshot touch /etc/written-by-a-service
  setup_peer_host
  add_second_device
  local address
  for address in "$B_IP" "$B_IP6" "$B_SECOND_IP"; do
    barrier "listening-$address"
    check "rdma_client reaches $address" prints 'end 0' rdma_client -s "$address" -p 7000
  done
}

host_b() {
  setup_peer_host
  add_second_device
  local address
  for address in "$B_IP" "$B_IP6" "$B_SECOND_IP"; do
    rdma_server -s "$address" -p 7000 >/dev/null &
    must wait_until listening 7000
    barrier "listening-$address"
    check "rdma_server is reached at $address" succeeds $!
  done
}
