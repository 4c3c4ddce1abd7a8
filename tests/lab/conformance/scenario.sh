# shellcheck shell=bash disable=SC2034
# madmux-sim, with no daemon, runs the conformance suite against Linux's CM, madmux's two back ends and mutants, and replays a capture.

# CI runs it from .ci/steps/conformance, which builds the mutants first.
LAB_LIMIT=1200 LAB_TIMEOUT=600 LAB_IN_CI=no
# shellcheck source=tests/lab/conformance/mutants.sh
source "$LAB_HERE/mutants.sh"

PORT=7000 MUTANT_IP=203.0.113.1 KERNEL_CM_IP=172.20.0.1
KERNEL_CM_PORT=8000 # It shares the kernel's ports with Linux's application.
# docs/conformance.md gives the reasons. Each must still fail, so that this list cannot go stale.
DIFFERENCES=(active-rep-rcvd-dreq)
# These fail when madmux repeats early, as it does unless the lab is so busy that a round trip takes seconds.
EARLY_REPEATS='passive-rep-sent-interval|slow-active-req-interval'
KERNEL_CM_DIFFERENCES=()

# Most of the time goes into waiting for the subjects' timers, so all are tested at once, each on a device of its own:
# madmux on rxe0, Linux on rxe1, the mutants on rxe2, and the kernel back end on rxe3. The last two cables are tunnels.
set_up() {
  local own
  own=$(host_number)
  setup_daemon_host
  add_second_device
  must modprobe vxlan
  add_tunnel 2 "203.0.113.$own"
  add_tunnel 3 "172.20.0.$own"
}

# add_tunnel NUMBER ADDRESS
add_tunnel() {
  must ip link add "tunnel$1" up type vxlan id "$1" dstport 4789 remote "198.51.100.$((3 - $(host_number)))"
  add_address "$2" "tunnel$1"
  add_device "rxe$1" "tunnel$1"
}

has_mutants() { [[ -x $LAB_OUT/bin/lab-mutant-madmuxd ]]; }

# start_app NAME ADDRESS LAUNCHER...
start_app() {
  "${@:3}" madmux-sim-app "$2" "$PORT" >"$LAB_OUT/$1.app" 2>&1 &
  app=$!
  must wait_until file_has "$LAB_OUT/$1.app" listening
}

start_mutant() {
  MUTANT=$1 lab-mutant-madmuxd -d rxe2 --runtime-dir "/run/$1" >"$LAB_OUT/$1.log" 2>&1 &
  mutant_daemon=$!
  must wait_until file_has "$LAB_OUT/$1.log" ' ready'
}

serve_mutants() {
  local name
  for name in none "${MUTANTS[@]%%|*}"; do
    [[ $name == none ]] || start_mutant "$name"
    start_app "$name" $MUTANT_IP madmux-run --runtime-dir "/run/$name"
    announce "$name.ready"
    await "$name.done"
    kill -KILL "$app" "$mutant_daemon"
    wait "$app" "$mutant_daemon" 2>/dev/null
  done
}

host_a() {
  set_up
  start_daemon
  if has_mutants; then start_mutant none; fi
  must modprobe rdma_ucm # It gets the device that the daemons have left.
  start_app madmux "$A_IP" madmux-run
  start_app linux "$A_SECOND_IP"
  madmuxd --kernel-cm --runtime-dir /run/kernel-cm >"$LAB_OUT/kernel-cm.log" 2>&1 &
  local kernel_cm_daemon=$!
  must wait_until file_has "$LAB_OUT/kernel-cm.log" ' ready'
  PORT=$KERNEL_CM_PORT start_app kernel-cm $KERNEL_CM_IP madmux-run --through-daemon --runtime-dir /run/kernel-cm
  announce listening
  if has_mutants; then serve_mutants; fi
  await tested
  check "the daemon has come through" daemon_runs
  check "and so has the one with --kernel-cm" not exited $kernel_cm_daemon
}

# suite DEVICE ADDRESS OPTION...
suite() { madmux-sim -d "$1" --conformance "$2:$PORT" -t 60 "${@:3}" "$LAB_REPO/tools/sim/conformance"; }

# whole_suite NAME DEVICE ADDRESS
whole_suite() { suite "$2" "$3" --jobs 4 --format tap >"$LAB_OUT/$1.tap" 2>&1; }

# only_slow_ones_left NAME PID
only_slow_ones_left() { file_has "$LAB_OUT/$1.tap" ' - unknown-dreq' || exited "$2"; }

# all_pass_but NAME SCRIPT...
all_pass_but() {
  local tap=$LAB_OUT/$1.tap scripts=("$LAB_REPO"/tools/sim/conformance/*.sim) failures=$(($# - 1))
  equal "$(sed -n 's/^not ok [0-9]* - //p' "$tap" | LC_ALL=C sort | xargs)" "${*:2}" &&
    equal "$(tail -n 1 "$tap")" "# $((${#scripts[@]} - failures)) passed, $failures failed" && return
  grep -v '^ok' "$tap" >&2
  return 1
}

catch_mutants() {
  local mutant name script complaint options=()
  for mutant in "${MUTANTS[@]}"; do
    IFS='|' read -r _ _ _ _ script _ <<<"$mutant"
    options+=(--only "$script")
  done
  await none.ready
  check "with no mutant chosen, their scripts pass" prints "${#MUTANTS[@]} passed, 0 failed" suite rxe2 $MUTANT_IP "${options[@]}"
  announce none.done
  for mutant in "${MUTANTS[@]}"; do
    IFS='|' read -r name _ _ _ script complaint <<<"$mutant"
    options=(--only "$script")
    [[ $complaint != no\ * ]] || options+=(-t 12) # It is caught by its silence.
    await "$name.ready"
    check "$script catches the mutant $name" fails_with "FAIL $script .*$complaint" suite rxe2 $MUTANT_IP "${options[@]}"
    announce "$name.done"
  done
}

# The way of docs/madmux-sim.md, from a capture to a test. Nobody listens on the captured ports.
replay_to_linux() {
  local capture=$LAB_REPO/tests/data/linux-cm.pcap map=192.0.2.1=$B_SECOND_IP,192.0.2.2=$A_SECOND_IP
  check "a pcap is replayed to Linux" madmux-sim -q -d rxe1 -t 60 --map "$map" --capture "$LAB_OUT/replayed.pcap" \
    -e "peer t $B_SECOND_IP; replay $capture 3 7"
  must madmux-sim --to-script "$LAB_OUT/replayed.pcap" >"$LAB_OUT/replayed.sim"
  check "and so is the script that is made from that run" prints 'reason=8.*status=1' \
    madmux-sim -d rxe1 -t 60 "$LAB_OUT/replayed.sim"
  check "an address that the port lacks is refused" fails_with 'rxe1 has no GID 198.51.100.9' \
    madmux-sim -d rxe1 -e 'peer t 198.51.100.9'
}

host_b() {
  local madmux linux kernel_cm
  set_up
  await listening
  whole_suite madmux rxe0 "$A_IP" &
  madmux=$!
  whole_suite linux rxe1 "$A_SECOND_IP" &
  linux=$!
  PORT=$KERNEL_CM_PORT whole_suite kernel-cm rxe3 $KERNEL_CM_IP &
  kernel_cm=$!
  wait_until only_slow_ones_left madmux $madmux
  wait_until only_slow_ones_left linux $linux
  wait_until only_slow_ones_left kernel-cm $kernel_cm
  if has_mutants; then catch_mutants; else skip "the suite catches mutants" ".ci/steps/conformance builds them"; fi

  wait $linux
  check "the suite ends with status 0 on Linux's CM" equal $? 0
  check "Linux's CM passes every script" all_pass_but linux
  replay_to_linux
  wait $madmux
  check "the suite ends with status 1 where a script fails" equal $? 1
  mapfile -t -O ${#DIFFERENCES[@]} DIFFERENCES < <(sed -En "s/^not ok [0-9]+ - ($EARLY_REPEATS)$/\1/p" "$LAB_OUT/madmux.tap" | sort)
  check "madmux's CM passes every script but those where it is known to differ" all_pass_but madmux "${DIFFERENCES[@]}"
  wait $kernel_cm
  check "and so does the kernel back end" all_pass_but kernel-cm "${KERNEL_CM_DIFFERENCES[@]}"
  announce tested
}
