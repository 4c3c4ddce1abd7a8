# shellcheck shell=bash
# The QEMU arguments that the hosts and the guests have in common.

# vm_arguments ARRAY ROLE ROOT RUN-FOLDER
vm_arguments() {
  local -n vm_result=$1
  local kernel_options="console=ttyS0 quiet loglevel=3 panic=-1 net.ifnames=0 LAB_ROLE=$2"
  # Emulation is slow: leave out hardening, self-tests and watchdogs.
  kernel_options+=" mitigations=off nokaslr cryptomgr.notests nowatchdog no_timer_check init_on_alloc=0"
  kernel_options+=" rcupdate.rcu_cpu_stall_suppress=1 tsc=reliable"
  local clock=() kernel=$LAB_KERNEL initrd=initrd
  if [[ $2 == guest_* ]]; then
    # Emulated twice over, a timer tick can take as long as the time to the next, and the guest never boots.
    # So its clock, a 1 GHz TSC, counts its instructions while it is busy.
    clock=(-icount shift=3) kernel=$LAB_GUEST_KERNEL initrd=guest-initrd
    kernel_options+=" tsc_early_khz=1000000 rodata=off"
  else
    # On a busy machine a kernel can misjudge its TSC, and its clock then runs several times too fast. QEMU
    # passes the real TSC through, and x86's "bogomips" is twice its rate in MHz.
    kernel_options+=$(awk '$1 == "bogomips" { printf " tsc_early_khz=%d", $3 * 500; exit }' /proc/cpuinfo)
  fi
  # shellcheck disable=SC2034,SC2054
  vm_result=(-accel tcg "${clock[@]}" -nodefaults -display none -no-reboot
    -chardev "file,id=console,path=$4/$2.log,append=on" -serial chardev:console
    -kernel "$kernel/vmlinux" -initrd "$4/$initrd" -append "$kernel_options"
    -virtfs "local,path=$3,mount_tag=root,security_model=none,readonly=on,multidevs=remap"
    -virtfs "local,path=$4,mount_tag=run,security_model=none")
}
