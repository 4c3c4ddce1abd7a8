# shellcheck shell=bash disable=SC2034
# Debian's librdmacm programs, first on the kernel's CM and then under madmux-run: as server, client and both.

LAB_LIMIT=2000 LAB_TIMEOUT=300 LAB_MEMORY=1536

PORT=7174 # udaddy can use no other
# rping closes its channel as soon as its event thread has acknowledged the last event, and fails if that thread has
# not called rdma_get_cm_event again by then. Under this policy the thread that it wakes cannot overtake it.
RPING="chrt --fifo 1 rping"
# Name | server | client | what the client must print. @ stands for the server's address, and @6 for its IPv6 one.
PROGRAMS=(
  "rping|$RPING -s -a @ -p $PORT -C 20 -V|$RPING -c -a @ -p $PORT -C 20 -V -v|rdma-ping-19"
  "rping-ipv6|$RPING -s -a @6 -p $PORT -C 20 -V|$RPING -c -a @6 -p $PORT -C 20 -V -v|rdma-ping-19"
  "rdma_client|rdma_server -p $PORT|rdma_client -s @ -p $PORT|end 0"
  "rdma_xclient|rdma_xserver -p $PORT -c r|rdma_xclient -s @ -p $PORT -c r|end 0"
  "ucmatose|ucmatose -p $PORT -c 4|ucmatose -s @ -p $PORT -c 4|return status 0"
  "ucmatose-m|ucmatose -p $PORT -c 4 -m|ucmatose -s @ -p $PORT -c 4 -m|return status 0"
  "udaddy|udaddy|udaddy -s @|return status 0"
  "cmtime|endless cmtime -p $PORT|cmtime -s @ -p $PORT -c 500 -t 100000|disconnect +:"
  "rstream|rstream -p $PORT -T v -S 4096 -C 50 -I 1|rstream -s @ -p $PORT -T v -S 4096 -C 50 -I 1|custom +4k"
  "ib_send_bw|ib_send_bw -R -F -p $PORT -s 1024 -n 50|ib_send_bw -R -F -p $PORT -s 1024 -n 50 @| 1024 +50 "
)

# Some of them exit with 0 whatever happened, so their output is read too.
# works NAME PROGRAM SERVER-HOST CLIENT-HOST
works() {
  local server client expected output
  IFS='|' read -r _ server client expected <<<"${2//@6/$(ip6_of "$3")}"
  pair "$1" "$3" "$4" "${server//@/$(ip_of "$3")}" "${client//@/$(ip_of "$3")}" cm_listens $PORT || return
  output=$(<"$LAB_OUT/$1.client")
  [[ $output =~ $expected && ! $output$(<"$LAB_OUT/$1.server") =~ [Ff]ail|[Ee]rror ]]
}

last_words() { tail -qn 3 "$LAB_OUT/$1".{server,client} | tr -s '\n\t ' ' '; }

# prove PROGRAM PLACE SERVER-HOST CLIENT-HOST
prove() {
  local name=${1%%|*}
  if [[ -v excuses[$name] ]]; then
    on_a skip "$name as $2" "it fails on the kernel's CM: ${excuses[$name]}"
  elif works "$name.$2" "$1" "$3" "$4"; then
    on_a record PASS "$name as $2"
  else
    on_a record FAIL "$name as $2: $(last_words "$name.$2")"
  fi
}

both_hosts() {
  local program name
  local -A excuses=()
  setup_peer_host
  barrier up
  for program in "${PROGRAMS[@]}"; do
    name=${program%%|*}
    works "$name.kernel" "$program" host_a host_b || excuses[$name]=$(last_words "$name.kernel")
  done
  on_a require "the kernel's CM runs rping, so the lab is sound" not test -v 'excuses[rping]'
  switch_to_daemon
  for program in "${PROGRAMS[@]}"; do
    prove "$program" server host_a host_b
    prove "$program" client host_b host_a
    prove "$program" "both ends" host_a host_a
  done
  on_a check "the kernel's CM stayed unloaded" kernel_cm_is_absent
}

host_a() { both_hosts; }
host_b() { both_hosts; }
