# shellcheck shell=bash disable=SC2034
# A librdmacm server that hands each request to a worker of another user, while the daemon is killed twice.

# shellcheck source=tests/lab/direct/cases.sh
source "$LAB_HERE/direct/cases.sh"

LAB_LIMIT=900 LAB_TIMEOUT=200
PORT=445 CLIENTS=100

workers_ended() { (($(grep -c 'of user 65534: RDMA_CM_EVENT_DISCONNECTED' "$LAB_OUT/server") >= $1)); }

# Where another user can read them, wherever the build is.
install_server() {
  must install -D -t /opt /run/lab/bin/rdmacm-server "$LAB_BUILD/client/preload/libmadmux-preload.so"
  must chmod 666 /dev/infiniband/uverbs0
}

host_a() {
  setup_peer_host
  install_server
  /opt/rdmacm-server $PORT nobody >"$LAB_OUT/on-the-kernel" 2>&1 &
  must wait_until listening $PORT
  announce kernel
  wait $!
  check "on the kernel's CM it says what is missing" file_has "$LAB_OUT/on-the-kernel" 'has no hand-off'

  switch_to_daemon
  # The workers may not open the daemon's socket: the request is their only right.
  LD_PRELOAD=/opt/libmadmux-preload.so /opt/rdmacm-server $PORT nobody >>"$LAB_OUT/server" 2>&1 &
  local server=$! share
  must wait_until cm_listens $PORT
  announce daemon
  for share in 1 2; do
    must wait_until workers_ended $((CLIENTS * share / 3))
    stop_daemon KILL
    start_daemon
  done
  await clients
  check "each had a worker that ran as nobody, and saw its end" wait_until workers_ended $CLIENTS
  check "the server and its workers had no trouble" not grep -v DISCONNECTED "$LAB_OUT/server"

  must chmod 700 /opt/rdmacm-server
  announce broken
  await rejected
  check "the server outlives a worker that could not start" not exited $server

  stop_daemon
  start_daemon --socket-mode 0666
  try_cases "on a held device" "$A_IP" "${ROCE_CASES[@]}"
}

client() { timeout "$LAB_TIMEOUT" rdma_client -s "$A_IP" -p $PORT; }

# clients COUNT
clients() { for ((n = 0; n < $1; n++)); do client; done; }

host_b() {
  setup_peer_host
  await kernel
  client
  await daemon
  local lanes=()
  for _ in 1 2; do
    clients $((CLIENTS / 2)) >>"$LAB_OUT/clients" 2>&1 &
    lanes+=($!)
  done
  wait "${lanes[@]}"
  check "$CLIENTS of Debian's rdma_client get their echo" equal "$(grep -c 'end 0' "$LAB_OUT/clients")" $CLIENTS
  announce clients
  await broken
  check "a worker that dies first causes a reject" fails_with 'Connection refused' client
  announce rejected
}
