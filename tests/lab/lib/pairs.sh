# shellcheck shell=bash
# A librdmacm server and its client, on whichever CM their hosts have. Both hosts make the same calls in the
# same order, and each does its own part.

# What a librdmacm program is started with on this host.
launcher=()

# Starts the daemon on host_a with these arguments: in the place of the kernel's CM, unless BACK_END is that.
# shellcheck disable=SC2034
switch_to_daemon() {
  [[ $LAB_ROLE == host_a ]] || return 0
  if [[ $BACK_END == kernel ]]; then
    local DAEMON_PORTS=(--kernel-cm)
  else
    must wait_until modprobe -r rdma_ucm rdma_cm ib_cm
    must modprobe ib_umad
  fi
  start_daemon "$@"
  launcher=(madmux-run)
  [[ $BACK_END != kernel ]] || launcher+=(--through-daemon)
}

switch_to_kernel() {
  must stop_daemon
  must modprobe rdma_ucm
  launcher=()
}

kernel_cm_is_absent() { [[ ! -e /sys/module/ib_cm && ! -e /sys/module/rdma_ucm ]]; }

# cm_listens PORT
cm_listens() {
  if ((${#launcher[@]})); then
    [[ $(madmuxctl --json listeners) =~ \"service_port\":\ *$1[^0-9] ]]
  else
    listening "$1"
  fi
}

ip_of() { if [[ $1 == host_a ]]; then echo "$A_IP"; else echo "$B_IP"; fi; }
ip6_of() { if [[ $1 == host_a ]]; then echo "$A_IP6"; else echo "$B_IP6"; fi; }

ready_or_ended() { exited "$1" || "${@:2}"; }

# pair NAME SERVER-HOST CLIENT-HOST SERVER CLIENT READY...
# Starts the command line SERVER, and CLIENT once READY holds on the server's host. Their output goes to
# NAME.server and NAME.client. Succeeds, on both hosts, if both end with status 0. A server that never ends by
# itself starts with "endless", and only has to outlive the client.
pair() {
  local name=$1 server client pid status=0
  read -ra server <<<"${4#endless }"
  read -ra client <<<"$5"
  if [[ $LAB_ROLE == "$2" ]]; then
    "${launcher[@]}" "${server[@]}" >"$LAB_OUT/$name.server" 2>&1 &
    pid=$!
    wait_until ready_or_ended "$pid" "${@:6}"
    announce "$name.ready"
  fi
  if [[ $LAB_ROLE == "$3" ]]; then
    await "$name.ready"
    timeout -k 5 "$LAB_TIMEOUT" "${launcher[@]}" "${client[@]}" >"$LAB_OUT/$name.client" 2>&1
    announce "$name.client" $?
  fi
  await "$name.client"
  if [[ $LAB_ROLE == "$2" ]]; then
    if [[ $4 == endless* ]]; then
      ! exited "$pid"
    else
      [[ $(event_text "$name.client") == 0 ]] && succeeds "$pid"
    fi || status=1
    kill -KILL "$pid" 2>/dev/null
    wait "$pid" 2>/dev/null
    announce "$name.server" $status
  fi
  await "$name.server"
  [[ $(event_text "$name.server")$(event_text "$name.client") == 00 ]]
}

# on_a COMMAND...: so that a check counts once.
on_a() { [[ $LAB_ROLE != host_a ]] || "$@"; }
