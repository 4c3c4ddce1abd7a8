# shellcheck shell=bash disable=SC2034,SC2119
# The service as it is installed, holding no device, on Soft-iWARP: data moves, and a bad file ends no connection.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"

LAB_LINUX=6.1 LAB_IWARP=yes LAB_SYSTEMD=yes

before_systemd() {
  setup_host
  must meson install -C "$LAB_BUILD" --no-rebuild --quiet
  must systemd-sysusers madmux.conf
  must systemctl --quiet --root=/ enable madmuxd
}

host_a() {
  local config
  config=$(sed -nE 's|^ExecStart=.* --config ([^ ]+).*|\1|p' "$LAB_BUILD/contrib/madmuxd.service")
  switch_to_iwarp
  must at_peer switch_to_iwarp
  require "the service serves a device that appears" shows ports 'map(select(.state == "active") | .port)' '["siw0-1"]'
  start server echo-server 7000
  must says server listening
  must at_peer start kept linux-echo connect "$A_IP" 7000
  require "a peer's data gets through the sandbox" at_peer echoes kept
  must sed -i 's/"kernel_cm"/"kernel_mc"/' "$config"
  check "a restart with a mistake in the file goes on with the last good settings" systemctl restart madmuxd
  check "the connection still moves data" at_peer echoes kept
  check "and the listener serves" at_peer round_trip linux-echo connect "$A_IP" 7000
  must sed -i 's/"kernel_mc"/"kernel_cm"/' "$config"
  must systemctl stop madmuxd
  check "a stop leaves the connection moving data" at_peer echoes kept
  must systemctl start madmuxd
  check "after the next start the listener serves" at_peer round_trip linux-echo connect "$A_IP" 7000
  check "and systemd has taken over from the keeper" wait_until not prints madmux-keeper ps -e -o comm 2>/dev/null
  must systemctl kill --signal KILL madmuxd
  check "so that the listener outlives a kill too" at_peer round_trip linux-echo connect "$A_IP" 7000
  dismiss_peer
}
