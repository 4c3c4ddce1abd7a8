#!/bin/busybox sh
# shellcheck shell=dash
# The initrd's init. The root is the real machine's, read-only, under a writable layer in memory.
set -e
for module in /modules/*; do /bin/busybox insmod "$module"; done
/bin/busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 root /lower
/bin/busybox mount -t tmpfs -o mode=755 upper /upper
/bin/busybox mkdir /upper/files /upper/work
/bin/busybox mount -t overlay -o lowerdir=/lower,upperdir=/upper/files,workdir=/upper/work root /root
/bin/busybox mount -t proc proc /root/proc
/bin/busybox mount -t sysfs sys /root/sys
/bin/busybox mount -t devtmpfs dev /root/dev
/bin/busybox mount -t tmpfs -o mode=755 run /root/run
/bin/busybox mkdir /root/run/lab /root/run/machine
/bin/busybox mount -t 9p -o trans=virtio,msize=512000 run /root/run/lab
/bin/busybox mount --move /lower /root/run/machine
exec /bin/busybox switch_root /root /bin/bash /run/lab/boot
