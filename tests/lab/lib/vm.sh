# shellcheck shell=bash
# The QEMU arguments that the hosts and the guests have in common.

# vm_arguments ARRAY ROLE ROOT RUN-FOLDER
vm_arguments() {
  local -n vm_result=$1
  local kernel_options="console=ttyS0 quiet loglevel=3 panic=-1 net.ifnames=0 LAB_ROLE=$2"
  # Emulation is slow: leave out hardening, self-tests and watchdogs.
  kernel_options+=" mitigations=off nokaslr cryptomgr.notests nowatchdog no_timer_check init_on_alloc=0"
  kernel_options+=" rcupdate.rcu_cpu_stall_suppress=1 tsc=reliable"
  # shellcheck disable=SC2034,SC2054
  vm_result=(-accel tcg -nodefaults -display none -no-reboot
    -chardev "file,id=console,path=$4/$2.log,append=on" -serial chardev:console
    -kernel "$LAB_KERNEL/vmlinux" -initrd "$4/initrd" -append "$kernel_options"
    -virtfs "local,path=$3,mount_tag=root,security_model=none,readonly=on,multidevs=remap"
    -virtfs "local,path=$4,mount_tag=run,security_model=none")
}
