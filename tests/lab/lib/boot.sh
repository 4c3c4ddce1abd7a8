#!/bin/bash
# Process 1 of every lab machine: plays the part that LAB_ROLE names, then powers off.
# Under LAB_SYSTEMD=yes it hands over to systemd, which runs it again as a service.
set -u
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root
# shellcheck source=/dev/null
source /run/lab/settings
[[ $LAB_ROLE != guest_* ]] || LAB_KERNEL=$LAB_GUEST_KERNEL

prepare_root() {
  local version
  read -r version </proc/sys/kernel/osrelease
  ln -s /proc/self/fd /dev/fd
  ln -s fd/0 /dev/stdin && ln -s fd/1 /dev/stdout && ln -s fd/2 /dev/stderr
  mkdir -p "/lib/modules/$version" /dev/shm
  mount --bind "$LAB_KERNEL/lib/modules/$version" "/lib/modules/$version"
  echo "${LAB_ROLE/_/-}" >/proc/sys/kernel/hostname
}

prepare_systemd() {
  tar -x --keep-directory-symlink --no-overwrite-dir -C / -f /run/lab/services.tar
  # Start none of the real machine's services, and keep /tmp, where the clone may be.
  rm -rf /etc/systemd/system /etc/rc?.d /etc/fstab /etc/hostname /.dockerenv /usr/sbin/policy-rc.d
  mkdir -p /etc/systemd/system /etc/tmpfiles.d
  ln -sf /dev/null /etc/tmpfiles.d/tmp.conf
  for unit in getty.target timers.target ldconfig.service systemd-hwdb-update.service; do
    ln -s /dev/null "/etc/systemd/system/$unit"
  done
  tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
  cat >/etc/systemd/system/lab.service <<UNIT
[Unit]
Wants=multi-user.target
After=multi-user.target
[Service]
Environment=LAB_ROLE=$LAB_ROLE
ExecStart=/bin/bash /run/lab/boot
StandardOutput=file:/dev/ttyS0
UNIT
}

if (($$ == 1)); then
  prepare_root
  if [[ $LAB_ROLE == host_a && $LAB_SYSTEMD == yes ]]; then
    prepare_systemd
    (
      # shellcheck source=/dev/null
      source "$LAB_REPO/tests/lab/lib/load.sh"
      if declare -F before_systemd >/dev/null; then before_systemd; fi
    ) </dev/null || : >/run/lab/events/aborted
    exec /lib/systemd/systemd --unit=lab.service --show-status=no
  fi
fi

(
  # shellcheck source=/dev/null
  source "$LAB_REPO/tests/lab/lib/load.sh"
  if declare -F "$LAB_ROLE" >/dev/null || [[ $LAB_ROLE != host_b ]]; then "$LAB_ROLE"; fi
  check_kernel_health
  announce "$LAB_ROLE.finished"
) </dev/null
[[ -e /run/lab/events/$LAB_ROLE.finished ]] || : >/run/lab/events/aborted

# A host's network stays up until the other is done with it.
if [[ $LAB_ROLE == host_* ]]; then
  # shellcheck source=/dev/null
  source "$LAB_REPO/tests/lab/lib/events.sh"
  until [[ -e /run/lab/events/aborted ]] ||
    [[ -e /run/lab/events/host_a.finished && -e /run/lab/events/host_b.finished ]]; do pause 0.2; done
fi
dmesg >"/run/lab/$LAB_ROLE.dmesg"
exec /bin/busybox poweroff -nf
