# shellcheck shell=bash
# The installed unit under systemd: boot order with ib_cm, sandbox, reload, fd store, watchdog, activation.
# shellcheck disable=SC2034
LAB_SYSTEMD=yes

# One guest has connections each way, and a crowd only sits there. None of them ever dials again.
CROWD=50
ROUNDS=(reload restart kill bad-file denied watchdog)
DROP_INS=/etc/systemd/system/madmuxd.service.d

installed_path() { sed -nE "s|^ExecStart=(.*)/bin/madmuxd --config ([^ ]+).*|$1|p" "$LAB_BUILD/contrib/madmuxd.service"; }
config_file() { installed_path '\2'; }

# The devices are there before udev starts, as adapters are.
before_systemd() {
  setup_host
  add_second_device
  add_address "$GUEST_1_IP"
  must meson install -C "$LAB_BUILD" --no-rebuild --quiet
  must systemd-sysusers madmux.conf
  must sed -i 's|// "ports": .*|"ports": ["rxe0"],|' "$(config_file)"
  must systemctl --quiet --root=/ enable madmuxd
  # The scenario can keep the daemon from starting, to look at the host while it is away.
  mkdir -p "$DROP_INS"
  cat >"$DROP_INS/lab.conf" <<'UNIT'
[Service]
ExecStartPre=sh -c 'while [ -e /run/keep-away ]; do touch /run/madmux/away; sleep 0.5; done'
TimeoutStartSec=300
UNIT
}

property() { systemctl show --value --property "$1" madmuxd; }
property_is() { equal "$(property "$1")" "$2"; }
property_is_not() { [[ $(property "$1") != "$2" ]]; }
journal() { journalctl --quiet --output cat --unit madmuxd "$@"; }
journal_says() { wait_until prints "$1" journal; }
warnings() { journal --priority warning; }
process_has() { file_has "/proc/$(property MainPID)/status" "$1"; }
replaced() { property_is_not MainPID "$1" && property_is SubState running; }
as_nobody() { setpriv --reuid nobody --regid nogroup "$@"; }

check_boot() {
  require "the service is ready at boot" wait_until property_is SubState running
  check "rdma-core has loaded ib_cm" wait_until test -e /sys/module/rdma_ucm
  check "the units have no ordering cycle" not prints 'ordering cycle' journalctl --quiet --output cat _PID=1 2>/dev/null
  check "it runs as madmux" process_has "Uid:.$(id -u madmux)[[:space:]]"
  check "it has CAP_NET_BIND_SERVICE, and can gain no other" process_has 'CapEff:.0{13}400.CapBnd:.0{13}400.*NoNewPrivs:.1.Seccomp:.2'
  check "udev gives it the umad device" prints '^root:madmux 660$' stat -c '%U:%G %a' /dev/infiniband/umad0
  check "another user cannot connect" fails_with 'ermission' \
    as_nobody --clear-groups madmux-sim -t 1 -s "$GUEST_SOCKET" -e 'guest a'
  check "a member of madmux-clients can, at rdmacm-mux's path" \
    as_nobody --groups madmux-clients madmux-sim -q -s "$GUEST_SOCKET" -e "guest a $GUEST_1_IP"
  await listening
  check "the kernel's CM serves the other device" prints 'end 0' rdma_client -s "$B_SECOND_IP" -p 7100
}

start_guests() {
  local script="timeout $LAB_LIMIT; guest a $GUEST_1_IP" n round
  for ((n = 0; n < CROWD; n++)); do script+="; guest idle$n"; done
  script+="; a.out connect to=$B_IP service=tcp:7000 count=10; say connected"
  for round in "${ROUNDS[@]}"; do
    script+="; a.$round accept; say $round"
  done
  script+="; await $EVENTS/close; a.out disconnect"
  for ((n = 0; n < CROWD; n++)); do script+="; idle$n register 2001:db8:1::$n; idle$n unregister 2001:db8:1::$n"; done
  start_sim guests "$script"
  require "a guest connects to the peer's kernel" sim_says guests connected
}

# On the device that the kernel's CM has, and on a low port.
start_program() {
  must journal_says "rxe1-1: serving programs through the kernel's CM"
  madmux-run lab-hold accept "$A_SECOND_IP" 700 4 >"$LAB_OUT/program.hold" 2>&1 &
  must holder_says program listening
  announce program
  require "a program accepts through the kernel's CM" holder_says program 'established 4'
}

# The peer makes one more connection to the guest.
guest_is_reached() { announce "$1" && sim_says guests "$1"; }

check_reload() {
  local pid
  pid=$(property MainPID)
  check "systemctl reload works" systemctl reload madmuxd
  check "the daemon has reloaded" journal_says 'reloaded the settings'
  check "it is the same process" property_is MainPID "$pid"
  check "the guest is reached after a reload" guest_is_reached reload
  check "the journal has no warning so far" equal "$(warnings)" ''
}

# check_absence NAME COMMAND...: COMMAND ends the daemon, and systemd starts another.
check_absence() {
  local pid
  pid=$(property MainPID)
  touch /run/keep-away
  must "${@:2}"
  must wait_until rm /run/madmux/away
  check "$1: the daemon is gone" exited "$pid"
  check "$1: its port is still taken" fails_with 'CM class .* is taken' \
    timeout "$LAB_TIMEOUT" madmuxd -d rxe0 -s /run/rival --runtime-dir /run/rival.d
  announce "$1"
  rm -f /run/keep-away
  require "$1: systemd starts it again" wait_until replaced "$pid"
  rm -f /run/madmux/away
  check "$1: the guest is reached on its old socket and GID" sim_says guests "$1"
}

check_bad_file() {
  cp -p "$config" /root/good.json
  sed -i 's/^  "ports"/  "prots"/' "$config"
  check "systemctl reload fails on a bad file" not systemctl --quiet reload madmuxd 2>/dev/null
  check "the journal names the mistake" journal_says 'madmuxd.json:[0-9]+:3: unknown key "prots"; did you mean "ports"'
  check "a restart goes on with the last good settings" systemctl restart madmuxd
  check "and says so" journal_says 'last good settings stay in force'
  check "the guest is reached in spite of the bad file" guest_is_reached bad-file
  cp -p /root/good.json "$config"
}

# As when udev is slow to grant the device.
deny_device_and_restart() {
  must udevadm control --stop-exec-queue
  must chmod 0 /dev/infiniband/umad0
  must systemctl restart madmuxd
}

# systemd still has the last run's CM agent, so the daemon could not register another.
check_denied_device() {
  deny_device_and_restart
  check "a daemon that may not open its device says so" journal_says 'no permission to open the umad device'
  must udevadm control --start-exec-queue
  check "once it may, it serves the port again" wait_until prints active madmuxctl ports
  check "and the guest is reached" guest_is_reached denied
}

check_watchdog() {
  local pid fed
  pid=$(property MainPID) fed=$(property WatchdogTimestampMonotonic)
  check "the daemon feeds the watchdog" wait_until property_is_not WatchdogTimestampMonotonic "$fed"
  kill -STOP "$pid"
  require "a daemon that hangs is replaced" wait_until replaced "$pid"
  check "by the watchdog" journal_says 'Watchdog timeout'
  check "the guest is reached after that" guest_is_reached watchdog
}

check_doctor() {
  must systemctl stop madmuxd
  must chmod 0 /dev/infiniband/umad0
  require "doctor finds the umad device closed to the service" finds problem umad_access 'madmux, may not open'
  must mend
  check "its command opens it" wait_until silent_on 'may not open'
  must rm /dev/infiniband/umad0
  require "doctor finds the umad device missing" finds problem umad_access 'is missing'
  must mend
  check "its command makes it again" wait_until silent_on 'is missing|may not open'
  require "doctor finds that the service is down" finds problem daemon 'no daemon is running'
  must mend
  check "its command starts it, and the kernel's device is no fault" wait_until is_well

  cp -p "$config" /root/good.json
  must sed -i 's|"/run/madmux/rdmacm-mux"|"/run/madmux/moved"|' "$config"
  require "doctor finds an edit that takes a restart" finds warning config 'takes a restart'
  must mend
  check "its command puts it in force" silent_on 'takes a restart'
  check "as the daemon's socket shows" test -S /run/madmux/moved-rxe0-1
  cp -p /root/good.json "$config"
}

check_activation() {
  must systemctl stop madmuxd
  must systemctl start madmuxd.socket madmuxd@rxe0-1.socket
  check "the sockets alone start no daemon" property_is MainPID 0
  start_sim activator "guest a $GUEST_1_IP; a connect to=$B_IP service=tcp:7001; say connected
    await $EVENTS/restarted; a disconnect"
  check "a guest's connection starts the daemon, and is served" sim_says activator connected
  check "the daemon uses systemd's sockets" prints 'madmuxd.*systemd|systemd.*madmuxd' ss -Hxlp src /run/madmux/madmuxd.cm
  must systemctl restart madmuxd
  announce restarted
  check "that guest outlives a restart too" sim_ends activator
}

has_keeper() { prints madmux-keeper ps -e -o comm; }

# Its systemd does not say whether a unit has a store, so the daemon has to find out.
check_unit_without_store() {
  local other=(--runtime-dir /run/storeless) program
  check "with a store there is no keeper" not has_keeper 2>/dev/null
  must systemd-run --quiet --unit storeless --property Type=notify --property KillMode=process \
    "$(installed_path '\1')/bin/madmuxd" -d sim0 --simulate -s /run/storeless-mux "${other[@]}"
  madmux-run "${other[@]}" bash -c 'exec 3<>/dev/infiniband/rdma_cm; echo open; kill -STOP $$' >"$LAB_OUT/storeless" &
  program=$!
  must wait_until file_has "$LAB_OUT/storeless" open
  check "without one there is" has_keeper
  must systemctl restart storeless
  check "and a program's socket outlives a restart" prints '^connected$' jq -r '.[].state' <(madmuxctl "${other[@]}" --json clients)
  kill -KILL "$program"
  must systemctl stop storeless
}

check_managed_addresses() {
  sed -i 's|// "manage_addresses"|"manage_addresses"|' "$config"
  must systemctl reload madmuxd
  must journal_says '(reloaded the settings.*){2}'
  start_sim managed "guest b $GUEST_2_IP; await $EVENTS/added; b connect to=$B_IP service=tcp:7002; b disconnect"
  check "without the capability, the journal says what is missing" journal_says CAP_NET_ADMIN
  must cp "$(installed_path '\1')/share/madmux/manage-addresses.conf" "$DROP_INS"
  must systemctl daemon-reload
  must systemctl restart madmuxd
  check "the drop-in adds CAP_NET_ADMIN alone" process_has 'CapEff:.0{12}1400.CapBnd:.0{12}1400'
  check "the guest's address is added" wait_until has_address "$GUEST_2_IP"
  must wait_until gid_index 'ffff:c000:0282'
  announce added
  check "the guest connects from it" sim_ends managed
  check "it is removed when the guest has gone" wait_until not has_address "$GUEST_2_IP"
}

# The agent that systemd has kept under the old name must not hold the port against the new one.
check_renamed_device() {
  must sed -i 's/"ports": \["rxe0"\],/"all_devices": true,/' "$config"
  deny_device_and_restart
  must journal_says '(no permission to open the umad device of rxe0.*){2}'
  must rdma dev set rxe0 name roce0
  must udevadm control --start-exec-queue
  check "a device that is renamed before the daemon may open it is served" journal_says 'roce0-1: serving'
}

# Every device is wanted by now, and ib_cm has had the second since boot.
check_keeping_ib_cm_off() {
  require "doctor finds that ib_cm was first" finds note ib_cm_order 'keep it off for good'
  must mend
  require "and that it holds a port" finds problem cm_class 'ib_cm holds the CM class of rxe1-1'
  must mend
  check "its commands give the daemon that port" journal_says 'rxe1-1: serving'
  check "and ib_cm loads no more" not modprobe --quiet rdma_ucm 2>/dev/null
  must systemctl restart madmuxd
  check "which doctor takes as meant" wait_until prints 'keeps the kernel.s CM off' madmuxctl doctor
}

host_a() {
  # The port, the listeners for guests, programs and the operator, and two for the kernel's CM.
  local config own_descriptors=6
  config=$(config_file)
  trap 'journalctl --no-pager --output short-monotonic >"$LAB_OUT/journal.log"' EXIT
  check_boot
  start_guests
  check "systemd holds every client's socket" wait_until property_is NFileDescriptorStore $((own_descriptors + CROWD + 1))
  start_program
  check_reload
  check_absence restart systemctl --no-block restart madmuxd
  check "a restart logs no warning" equal "$(warnings)" ''
  check_absence kill kill -KILL "$(property MainPID)"
  check_bad_file
  check_denied_device
  check_watchdog
  check "madmuxctl shows every connection" prints '^20$' jq length <(madmuxctl --json connections)
  await still-connected
  announce close
  check "the first connections close cleanly, and every socket still works" sim_ends guests
  check "the program's close cleanly too" holder_says program 'closed 4'
  check "systemd lets go of clients that have left" wait_until property_is NFileDescriptorStore "$own_descriptors"
  check_doctor
  check_activation
  check_unit_without_store
  check_managed_addresses
  check_renamed_device
  check_keeping_ib_cm_off
}

host_b() {
  local round
  setup_peer_host
  add_second_device
  hold first accept "$B_IP" 7000 10
  hold activated accept "$B_IP" 7001 1
  hold managed accept "$B_IP" 7002 1
  rdma_server -s "$B_SECOND_IP" -p 7100 >/dev/null &
  for round in 7000 7001 7002 7100; do must wait_until listening "$round"; done
  announce listening
  await program
  hold program-peer connect "$A_SECOND_IP" 700 4
  for round in "${ROUNDS[@]}"; do
    await "$round"
    hold "$round" connect "$GUEST_1_IP" 7471 1
    check "$round: the peer connects to the guest" holder_says "$round" 'established 1'
  done
  check "the peer has lost no connection" equal "$(rdma resource show cm_id | grep -c 'state CONNECT ')" 20
  announce still-connected
  await close
  must disconnect program-peer
  check "the peer sees the first connections close" holder_ends first
}
