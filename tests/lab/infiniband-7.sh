# shellcheck shell=bash disable=SC2034,SC2154
# On Linux 7, service records give the kernel's results on both back ends. They need a newer rdma-core, as linux-7 does.
# shellcheck source=tests/lab/infiniband/subnet.sh
source "$LAB_HERE/infiniband/subnet.sh"
# shellcheck source=tests/lab/run-differential/transcripts.sh
source "$LAB_HERE/run-differential/transcripts.sh"

LAB_LINUX=7 LAB_IN_CI=no LAB_TIMEOUT=30
NEWER=$LAB_BUILD/rdma-core/lib

look_up() { LD_PRELOAD=$NEWER/librdmacm.so.1:$NEWER/libibverbs.so.1 A_IP6=$A_GID B_IP6=$B_GID single services "$1" host_b; }

host_a() {
  local back_end
  must test -d "$NEWER"
  setup_subnet_host
  barrier up
  look_up linux
  require "Linux finds the record, and reaches its host" file_has "$LAB_OUT/linux.services" ADDRINFO_RESOLVED.*REJECTED
  for back_end in kernel madmux; do
    use_back_end $back_end
    look_up $back_end
    check "$back_end: so does the daemon" same linux.services $back_end.services
  done
}

host_b() {
  setup_subnet_host
  barrier up
}
