# shellcheck shell=bash disable=SC2119
# SRP: the example reads from the kernel's ib_srpt, and ib_srp's login reaches a listener and a guest.
# shellcheck source=tests/lab/library/helpers.sh
source "$LAB_HERE/library/helpers.sh"

TARGET=/sys/kernel/config/target
SRP_PORT=5555
GUEST_IP=192.0.2.10
A_GID=00000000000000000000ffffc0000201
# What ib_srp is told to put in its login: the initiator's extension, and the two halves of the target's ID.
INITIATOR=1122334455667788 EXTENSION=0123456789abcdef CONTROLLER=fedcba9876543210

host_a() {
  setup_library_host
  add_address "$GUEST_IP"
  start_daemon
  reads_from_ib_srpt
  must at_peer modprobe ib_srp
  start_puppet target
  must prints '^[0-9]+$' ask target listen tcp "$A_IP" "$SRP_PORT"
  hears_ib_srp
  [[ $BACK_END == kernel ]] || guest_hears_ib_srp
  accepts_ib_srp
  dismiss_peer
}

# On the peer: LUN 0 is the file $LAB_OUT/disk, for the initiator whose port ID is A_GID.
start_target() {
  local disk=$TARGET/core/fileio_0/disk group
  head -c 65536 /dev/urandom | tee /run/disk >"$LAB_OUT/disk"
  must modprobe -a configfs target_core_file ib_srpt
  mountpoint -q /sys/kernel/config || must mount -t configfs none /sys/kernel/config
  group=$TARGET/srpt/0x$(tr -d : </sys/class/infiniband/rxe0/ports/1/gids/0)/tpgt_1
  mkdir -p "$disk" "$group/lun/lun_0" "$group/acls/0x$A_GID/lun_0" &&
    echo fd_dev_name=/run/disk,fd_dev_size=65536 >"$disk/control" && echo 1 >"$disk/enable" &&
    ln -s "$disk" "$group/lun/lun_0/disk" && ln -s "$group/lun/lun_0" "$group/acls/0x$A_GID/lun_0/disk" &&
    echo "$SRP_PORT" >"$TARGET/srpt/discovery_auth/rdma_cm_port" && echo 1 >"$group/enable"
}

reads_block() {
  timeout "$LAB_TIMEOUT" srp-read "$B_IP" "$SRP_PORT" "$1" "$2" >/run/block &&
    cmp /run/block <(dd if="$LAB_OUT/disk" bs=512 skip="$2" count=1 status=none)
}

reads_from_ib_srpt() {
  local guid
  must at_peer start_target
  guid=$(at_peer cat /sys/module/ib_srpt/parameters/srpt_service_guid)
  check "the example logs in to ib_srpt and reads block 0" reads_block "$guid" 0
  check "and block 77, in a second login" reads_block "$guid" 77
  check "the target's SCSI error comes back" fails_with 'sense key 5' srp-read "$B_IP" "$SRP_PORT" "$guid" 128
  check "ib_srpt's reason for refusing a wrong target ID arrives" \
    fails_with 'SRP reason 0x00010003' srp-read "$B_IP" "$SRP_PORT" 1234 0
  check "and its reason for refusing an unknown initiator" \
    fails_with 'SRP reason 0x00010006' srp-read "$B_IP6" "$SRP_PORT" "$guid" 0
}

# On the peer. The write returns only when the login and the scan for LUNs are over.
log_in() {
  echo "id_ext=$EXTENSION,ioc_guid=$CONTROLLER,initiator_ext=$INITIATOR,dest=$1:$SRP_PORT,ch_count=1" \
    >/sys/class/infiniband_srp/srp-rxe0-1/add_target
}

# The 56 bytes of ib_srp's last login, from the capture of the cable.
login_on_the_cable() {
  od -An -v -tx1 "$LAB_OUT/host_b.pcap" | tr -d ' \n' |
    grep -oE ".{32}$INITIATOR.{16}$EXTENSION$CONTROLLER.{16}" | tail -n 1
}

# login_reject REASON: an SRP_LOGIN_REJ.
login_reject() { printf 'c2000000%s%032d0006' "$1" 0; }

initiator_logged() { at_peer wait_until prints "$1" dmesg; }

hears_ib_srp() {
  must at_peer start first-login log_in "$A_IP"
  require "ib_srp's login reaches a listener" gets target request "data=.{32}$INITIATOR"
  LOGIN=$(login_on_the_cable)
  check "all 56 bytes are as they were on the cable" equal "${EVENT#*data=}" "$LOGIN"
  must tell target reject "$EVENT_ID" "$(login_reject 00010004)"
  must gets target closed
  check "ib_srp reads the listener's reason for refusing" initiator_logged 'REJECTED, reason 0x00010004'
}

guest_hears_ib_srp() {
  start guest madmux-sim --socket "$GUEST_SOCKET" --timeout "$LAB_TIMEOUT" -e "
    guest vm $GUEST_IP; say registered
    vm expect REQ from=$B_IP service=tcp:$SRP_PORT data=$LOGIN
    vm send REJ reason=28 data=$(login_reject 00010005)"
  must says guest registered
  must at_peer start second-login log_in "$GUEST_IP"
  check "the same 56 bytes reach a guest" succeeds "${pids[guest]}"
  check "ib_srp reads the guest's reason for refusing" initiator_logged 'REJECTED, reason 0x00010005'
}

# Last, because nothing answers ib_srp's command, and its scan never ends.
accepts_ib_srp() {
  local id response
  # SRP_LOGIN_RSP: 64 credits, tag 0, IUs of up to 4096 bytes in and 256 out, and both buffer formats.
  printf -v response 'c0000000%08x%016x%08x%08x0006' 64 0 4096 256
  must at_peer start third-login log_in "$A_IP"
  must gets target request
  id=$EVENT_ID
  must tell target accept "$id" "$response"
  check "ib_srp takes a listener's login response" gets target established
  check "and sends a SCSI INQUIRY to its QP" prints '^02.{62}12' ask target receive "$id"
}
