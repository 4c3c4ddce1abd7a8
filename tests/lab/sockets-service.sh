# shellcheck shell=bash disable=SC2034
# The proxy's unit keeps an ordinary user's RDMA sockets over systemctl restart of their server.
# shellcheck source=tests/lab/sockets/cases.sh
source "$LAB_HERE/sockets/cases.sh"

LAB_SYSTEMD=yes

before_systemd() {
  local installed
  setup_peer_host
  copy_for_all
  must install -t $OPT/tests/lab/sockets /run/lab/bin/lab-stored-echo
  must cp "$LAB_BUILD/contrib/madmux-proxy@.service" "$LAB_REPO/contrib/systemd/madmux-proxy@.socket" /etc/systemd/system
  installed=$(sed -n 's/^ExecStart=//p' "$LAB_BUILD/contrib/madmux-proxy@.service")
  must mkdir -p "${installed%/*}"
  must ln -sf $OPT/src/proxy/madmux-proxy "$installed"
  # As docs/sockets.md has it.
  cat >/etc/systemd/system/echo.service <<UNIT
[Unit]
Wants=madmux-proxy@nobody.socket
After=madmux-proxy@nobody.socket
[Service]
Type=notify
User=nobody
Environment=MADMUX_PROXY=/run/madmux-proxy/nobody
FileDescriptorStoreMax=4096
ExecStart=$OPT/tests/lab/sockets/lab-stored-echo $A_IP 7000
UNIT
}

main_pid() { systemctl show --property MainPID --value "$1"; }

host_a() {
  local server
  must chmod 666 /dev/infiniband/*
  require "the server starts" systemctl start echo
  server=$(main_pid echo)
  check "the only proxy is the unit's" equal "$(pgrep -u nobody -x madmux-proxy)" "$(main_pid madmux-proxy@nobody)"
  must at_peer start kept linux-echo connect "$A_IP" 7000
  require "it echoes" at_peer echoes kept
  must systemctl kill --signal STOP echo
  must at_peer feed kept meanwhile
  must systemctl restart echo
  check "a restart replaces the server" not equal "$(main_pid echo)" "$server"
  check "what was sent meanwhile is answered" says kept meanwhile
  check "the connection goes on" at_peer echoes kept
  check "and so does the listener" at_peer round_trip linux-echo connect "$A_IP" 7000
  must systemctl stop echo
  check "a stop disconnects" says kept DISCONNECTED
  dismiss_peer
}
