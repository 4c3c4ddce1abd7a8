# shellcheck shell=bash disable=SC2034
# Measures 64 busy guests through libibumad and Soft-RoCE, beside BUILD/rdmacm-mux.peer if that exists.

LAB_IN_CI=no LAB_LIMIT=1800 LAB_TIMEOUT=1800

# The benchmark's guests are 2001:db8:1:0:100::N, and the peer that refuses their requests is 2001:db8:2:0:200::.
host_a() {
  local guest peer=()
  setup_daemon_host
  for guest in {1..64}; do printf 'address add 2001:db8:1:0:100::%x/32 dev eth0\n' "$guest"; done >/tmp/addresses
  must ip -batch /tmp/addresses
  [[ ! -x $LAB_BUILD/rdmacm-mux.peer ]] || peer=(--peer "$LAB_BUILD/rdmacm-mux.peer")
  await serving
  check "no MAD is lost" madmux-bench --device rxe0 --rounds 5 "${peer[@]}"
  announce measured
}

host_b() {
  setup_peer_host
  must ip address add 2001:db8:2:0:200::/32 dev eth0
  announce serving
  await measured
}
