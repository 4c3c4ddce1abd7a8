# shellcheck shell=bash disable=SC2034
# Each way in which a real kernel keeps madmuxd from starting has its own message, with the remedy.

# refuses REGEX COMMAND...: exits by itself, with a failure and this message on stderr.
refuses() {
  local message status=0
  message=$(timeout "$LAB_TIMEOUT" "${@:2}" 2>&1 >/dev/null) || status=$?
  echo "$message"
  ((status > 0 && status < 124)) && [[ $message =~ $1 ]]
}

without_prerequisites() {
  check "no RDMA device at all" refuses 'no RDMA devices.*rdma link add' madmuxd -d rxe0
  setup_host
  add_second_device
  check "ib_umad is not loaded" refuses 'ib_umad is not loaded.*modprobe ib_umad' madmuxd -d rxe0
  must modprobe ib_umad
  check "no such device" refuses 'no such device: mlx5_0.*rxe0, rxe1' madmuxd -d mlx5_0
  check "no such port" refuses 'rxe0 has no usable port 2.*-p one of: 1' madmuxd -d rxe0 -p 2
  check "the socket's path is too long" refuses 'too long.*-s' madmuxd -d rxe0 -s "/run/$(printf %0120d 0)"

  must modprobe rdma_ucm
  check "ib_cm holds the port" refuses 'ib_cm holds the port.*modprobe -r' madmuxd -d rxe0
  check "the remedy for that works" modprobe -r rdma_ucm rdma_cm ib_cm
  check "no failure has left a socket behind" not compgen -G '/run/rdmacm-mux-*'
}

without_root() {
  # The build may lie in a folder that is closed to others.
  must install -d -o nobody /run/nobody
  must cp /run/lab/bin/madmuxd /run/nobody
  local daemon=(setpriv --reuid nobody --regid nogroup --clear-groups /run/nobody/madmuxd -d rxe0)
  local own_paths=(-s /run/nobody/mux --runtime-dir /run/nobody)
  check "no permission for the runtime directory" refuses 'no permission.*run as root' "${daemon[@]}"
  check "no permission for the umad device" \
    refuses 'no permission to open the umad device.*/dev/infiniband/umad' "${daemon[@]}" "${own_paths[@]}"

  must chown nobody /dev/infiniband/umad*
  "${daemon[@]}" "${own_paths[@]}" 2>"$LAB_OUT/nobody.log" &
  DAEMON_PID=$!
  check "given the device, a user can run the daemon" reaches_peer /run/nobody/mux-rxe0-1
  stop_daemon
}

# The refusal comes from the other host's kernel.
reaches_peer() { play probe "guest g 192.0.2.10; g send REQ to=$B_IP; g expect REJ reason=8" --socket "$1"; }

beside_another() {
  start_daemon
  check "another instance" refuses 'another instance.*stop it' madmuxd -d rxe0
  check "another instance, with another runtime directory" \
    refuses 'another instance.*stop it' madmuxd -d rxe0 --runtime-dir /run/other
  check "another instance, with another socket too" \
    refuses 'CM class of rxe0 port 1 is taken: another instance.*stop it' madmuxd -d rxe0 --runtime-dir /run/other -s /run/other/mux
  check "the first still serves on its socket" reaches_peer "$GUEST_SOCKET"

  madmuxd -d rxe1 2>"$LAB_OUT/rxe1.log" &
  local second=$!
  check "a daemon for another device needs no further flag" wait_until file_has "$LAB_OUT/rxe1.log" 'rxe1-1: serving'
  kill -INT "$second"
  check "SIGINT ends it with status 0" succeeds "$second"

  stop_daemon KILL
  start_daemon
  check "the port and the socket of a killed daemon are reclaimed" reaches_peer "$GUEST_SOCKET"
  check "SIGTERM ends it with status 0" stop_daemon
}

as_rdmacm_mux() {
  must ln -s /run/lab/bin/madmuxd /run/rdmacm-mux
  /run/rdmacm-mux -d rxe0 -p 0 -s /run/old 2>"$LAB_OUT/rdmacm-mux.log" &
  DAEMON_PID=$!
  check "rdmacm-mux -p 0 picks the port, and keeps -0 in the socket's name" reaches_peer /run/old-rxe0-0
  check "rdmacm-mux -h names its flags" prints '-d.*-p.*-s' /run/rdmacm-mux -h
  stop_daemon
}

host_a() {
  without_prerequisites
  add_address 192.0.2.10
  await peer.ready
  without_root
  beside_another
  as_rdmacm_mux
}

host_b() {
  setup_peer_host
  announce peer.ready
}
