# shellcheck shell=bash disable=SC2034,SC2154
# Other projects' tests and tools: whatever passes on the kernel's CM must pass under madmux-run.
# A newer rdma-core that is installed under rdma-core in the build directory is tried too.

# shellcheck source=tests/lab/lib/programs.sh
source "$LAB_REPO/tests/lab/lib/programs.sh"

# Their own time limits are too short for emulated hosts on a busy machine.
LAB_LIMIT=2400 LAB_TIMEOUT=150 LAB_MEMORY=2048 LAB_IN_CI=no
LAB_PACKAGES="python3-pyverbs fio ucx-utils libfabric-bin qperf netcat-traditional"

FIO="fio --name=lab --thread --bs=4k --size=64k --ioengine=rdma --port=$PORT"
UCX="env UCX_TLS=rc_verbs,ud_verbs UCX_SOCKADDR_TLS_PRIORITY=rdmacm UCX_MEM_EVENTS=n"
FABRIC="fi_pingpong -p verbs -e msg -I 5 -S 64 -c"
NEWER=$LAB_BUILD/rdma-core/bin
COMPLAINT='ERROR' # io_demo calls each clean end an error
PROGRAMS=(
  "fio|$FIO --rw=read|$FIO --rw=write --hostname=@ --verb=write|WRITE: bw="
  "librspreload|with-rsockets nc.traditional -q 5 -l -p $PORT|with-rsockets nc.traditional -q 5 -n @ $PORT|ID=debian"
  "io_demo|endless $UCX io_demo -p $PORT|$UCX io_demo -p $PORT -i 5 -d 64 @|Client exit with status 'OK'"
  "fi_pingpong|$FABRIC -B $PORT|$FABRIC -P $PORT @|64 +5 +=5|tcp_listens"
  "qperf|endless qperf -lp $PORT|qperf -lp $PORT -cm1 -t 1 -to 100 @ rc_lat|latency|tcp_listens"
)
[[ ! -d $NEWER ]] || PROGRAMS+=(
  "newer-rdma_client|$NEWER/rdma_server -p $PORT|$NEWER/rdma_client -s @ -p $PORT|end 0"
  "newer-ucmatose|$NEWER/ucmatose -p $PORT -c 4 -m|$NEWER/ucmatose -s @ -p $PORT -c 4 -m|return status 0"
  "newer-udaddy|$NEWER/udaddy|$NEWER/udaddy -s @|return status 0"
)

tcp_listens() { [[ -n $(ss -Htl sport "$PORT") ]]; }

install_wrapper() {
  # shellcheck disable=SC2016
  printf '#!/bin/sh\nLD_PRELOAD="%s $LD_PRELOAD" exec "$@" </etc/os-release\n' /usr/lib/*/rsocket/librspreload.so \
    >/usr/local/bin/with-rsockets
  chmod +x /usr/local/bin/with-rsockets
}

# They look for the netdev where only a PCI device has it.
install_rdma_core_tests() {
  must cp -r /usr/share/doc/rdma-core/tests /tmp/tests
  must gunzip /tmp/tests/*.gz
  find /tmp/tests -name 'test_*.py' ! -name test_rdmacm.py -delete
  mkdir -p /tmp/netdevs/rxe0/eth0
  sed -i 's,/sys/class/infiniband/{}/device/net/,/tmp/netdevs/{}/,' /tmp/tests/base.py
}

# test_rdmacm NAME
test_rdmacm() {
  "${launcher[@]}" /usr/bin/python3 /tmp/tests/run_tests.py -v --dev rxe0 --gid "$(gid_index ffff:c000)" >"$LAB_OUT/$1" 2>&1
  file_has "$LAB_OUT/$1" $'Ran 10 tests[^\n]*\n\nOK$'
}

host_a() {
  install_wrapper
  install_rdma_core_tests
  try_on_the_kernel
  check "test_rdmacm.py passes 10 of 10 on the kernel's CM" test_rdmacm test_rdmacm.kernel
  try_under_madmux_run
  check "test_rdmacm.py passes 10 of 10 under madmux-run" test_rdmacm test_rdmacm.madmux
  [[ -d $NEWER ]] || skip "a newer rdma-core" "there is none in $NEWER"
}

host_b() {
  install_wrapper
  try_on_the_kernel
  try_under_madmux_run
}
