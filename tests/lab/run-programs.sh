# shellcheck shell=bash disable=SC2034
# Debian's librdmacm programs, first on the kernel's CM and then under madmux-run: as server, client and both.

# shellcheck source=tests/lab/lib/programs.sh
source "$LAB_REPO/tests/lab/lib/programs.sh"

LAB_LIMIT=2000 LAB_TIMEOUT=300 LAB_MEMORY=1536

# rping closes its channel as soon as its event thread has acknowledged the last event, and fails if that thread has
# not called rdma_get_cm_event again by then. Under this policy the thread that it wakes cannot overtake it.
RPING="chrt --fifo 1 rping"
SEND_BW="$LAB_REPO/tests/lab/lib/in-turn $LAB_BUILD ib_send_bw -R -F -p $PORT -s 1024 -n 50"
PROGRAMS=(
  "rping|$RPING -s -a @ -p $PORT -C 20 -V|$RPING -c -a @ -p $PORT -C 20 -V -v|rdma-ping-19"
  "rping-ipv6|$RPING -s -a @6 -p $PORT -C 20 -V|$RPING -c -a @6 -p $PORT -C 20 -V -v|rdma-ping-19"
  "rdma_client|rdma_server -p $PORT|rdma_client -s @ -p $PORT|end 0"
  "rdma_xclient|rdma_xserver -p $PORT -c r|rdma_xclient -s @ -p $PORT -c r|end 0"
  "ucmatose|ucmatose -p $PORT -c 4|ucmatose -s @ -p $PORT -c 4|return status 0"
  "ucmatose-m|ucmatose -p $PORT -c 4 -m|ucmatose -s @ -p $PORT -c 4 -m|return status 0"
  "udaddy|udaddy|udaddy -s @|return status 0"
  "mckey|mckey -m 239.1.2.3 -b @ -C 1|mckey -m 239.1.2.3 -b @own -s|return status 0|is_member"
  "cmtime|endless cmtime -p $PORT|cmtime -s @ -p $PORT -c 500 -t 100000|disconnect +:"
  "rstream|rstream -p $PORT -T v -S 4096 -C 50 -I 1|rstream -s @ -p $PORT -T v -S 4096 -C 50 -I 1|custom +4k"
  "ib_send_bw|$SEND_BW|$SEND_BW @| 1024 +50 "
)

is_member() { file_has /proc/net/igmp 030201EF; }

both_hosts() {
  try_on_the_kernel
  on_a require "the kernel's CM runs rping, so the lab is sound" not test -v 'excuses[rping]'
  CLIENT_FIRST=1 pair late-listener host_a host_b "$SEND_BW" "$SEND_BW $A_IP" cm_listens "$PORT"
  on_a check "on the kernel's CM too, ib_send_bw is refused if its server is late to listen again" \
    file_has "$LAB_OUT/late-listener.client" 'EVENT_REJECTED; error: 8'
  try_under_madmux_run
}

host_a() { both_hosts; }
host_b() { both_hosts; }
