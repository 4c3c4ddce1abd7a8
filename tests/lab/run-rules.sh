# shellcheck shell=bash
# Programs under madmux-run are clients like any other: listed, bound by policy and quotas, kept over a restart.

CONFIG=/run/madmuxd.json

as_user() { setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"; }

# run_holder NAME ARGUMENT...: as `hold`, under madmux-run.
run_holder() {
  madmux-run lab-hold "${@:2}" >"$LAB_OUT/$1.hold" 2>&1 &
  holder_pids[$1]=$!
}

# listed PID COUNT: that many established connections name the process as their creator and owner.
listed() {
  equal "$(madmuxctl --json connections | jq --argjson pid "$1" \
    'map(select(.state == "established" and .creator_pid == $pid and any(.owner_pids[]; . == $pid))) | length')" "$2"
}

# Other users need not be able to reach the build.
install_for_all() {
  must install -D -t /opt/madmux/tools/run "$LAB_BUILD/tools/run/madmux-run"
  must install -D -t /opt/madmux/client/preload "$LAB_BUILD/client/preload/libmadmux-preload.so"
  must install -t /opt/madmux "$LAB_BUILD/tests/lab/lab-hold"
  must chmod 666 /dev/infiniband/uverbs0
}

check_policy() {
  local run=(/opt/madmux/tools/run/madmux-run /opt/madmux/lab-hold)
  install_for_all
  check "a user whom the policy leaves out is refused" \
    fails_with "madmux-run: .*policy" as_user 1002 "${run[@]}" accept "$A_IP" 7002 1
  check "a port below 1024 needs root" \
    fails_with "Permission denied" as_user 1001 "${run[@]}" accept "$A_IP" 1023 1
  as_user 1001 "${run[@]}" connect "$B_IP" 7001 3 >"$LAB_OUT/quota.hold" 2>&1 &
  check "a user may use up its quota" holder_says quota "established 3"
  # An ID is charged when it is resolved.
  check "and gets no more" fails_with "rdma_resolve_addr: No buffer space available" \
    as_user 1001 "${run[@]}" connect "$B_IP" 7001 1
}

host_a() {
  setup_daemon_host
  check "with no daemon, --through-daemon says so" fails_with "cannot reach madmuxd" madmux-run --through-daemon rping -s
  echo '{"sockets": {"programs": {"mode": "0666"}},
    "policy": [{"users": [0]}, {"users": [1001], "max_connections": 3}]}' >$CONFIG
  start_daemon --config $CONFIG
  await listening

  run_holder kept connect "$B_IP" 7000 5
  require "a program connects" holder_says kept "established 5"
  check "madmuxctl lists its connections" listed "${holder_pids[kept]}" 5
  stop_daemon KILL
  start_daemon --config $CONFIG
  check "they are its own again after the daemon is killed" wait_until listed "${holder_pids[kept]}" 5
  check "and it closes them cleanly" disconnect kept

  run_holder killed connect "$B_IP" 7003 5
  must holder_says killed "established 5"
  kill -KILL "${holder_pids[killed]}"

  check_policy
  check "a device that the daemon does not hold is no device" not_held
  check "the kernel's CM stayed unloaded" kernel_cm_is_absent
  barrier checked

  run_holder removed accept "$A_IP" 7004 1
  must holder_says removed listening
  must rdma link delete rxe0
  check "a program hears that its device is gone" holder_says removed DEVICE_REMOVAL
}

not_held() {
  add_second_device
  fails_with "No such device" madmux-run lab-hold accept "$A_SECOND_IP" 7000 1
}

host_b() {
  setup_peer_host
  hold peer-of-kept accept "$B_IP" 7000 5
  hold peer-of-quota accept "$B_IP" 7001 4
  hold peer-of-killed accept "$B_IP" 7003 5
  for port in 7000 7001 7003; do must wait_until listening $port; done
  announce listening
  barrier checked
  check "the peer sees the clean close" holder_ends peer-of-kept
  check "the peer is told when a program is killed" holder_ends peer-of-killed
}
