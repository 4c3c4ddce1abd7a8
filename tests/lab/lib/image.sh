# shellcheck shell=bash
# What the lab boots: Debian's kernel, unpacked into the cache and never installed, and a small initrd.

LAB_KERNEL=${XDG_CACHE_HOME:-$HOME/.cache}/madmux/kernel-1
BOOT_MODULES=(virtio_pci 9pnet_virtio 9p overlay)

# once FILE FUNCTION: runs FUNCTION in a scratch folder unless FILE exists. Other runs wait for it.
once() {
  [[ -e $1 ]] && return
  mkdir -p "${LAB_KERNEL%/*}"
  (
    flock 9
    [[ -e $1 ]] && exit
    scratch=$(mktemp -d "$LAB_KERNEL.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch" || exit
    "$2"
  ) 9>"$LAB_KERNEL.lock"
}

kernel_version() { ls "$LAB_KERNEL/lib/modules"; }

# module_files MODULE...: their files and those that they need, in the order of loading.
module_files() {
  modprobe -C /dev/null -d "$LAB_KERNEL" -S "$(kernel_version)" --show-depends -a "$@" |
    awk '$1 == "insmod" { sub(/^insmod /, ""); sub(/ +$/, ""); if (!seen[$0]++) print }'
}

download_kernel() {
  apt-get -qq download "$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }')"
}

unpack_kernel() {
  local offset
  echo "Fetching Debian's kernel into $LAB_KERNEL" >&2
  if ! download_kernel; then
    if ((EUID == 0)); then apt-get -qq update; else sudo apt-get -qq update; fi
    download_kernel
  fi
  dpkg -x linux-image-*.deb root
  depmod -b root "$(ls root/lib/modules)"
  # Decompressing here saves seconds on every emulated boot, and far more in a guest.
  offset=$(LC_ALL=C grep -aboP -m 1 '\xfd7zXZ\x00' root/boot/vmlinuz-* | awk -F: 'NR == 1 { print $1 }')
  xz -dc --single-stream <(tail -c "+$((offset + 1))" root/boot/vmlinuz-*) >root/vmlinux
  mv root "$LAB_KERNEL"
}

# Debian's kernel leaves vmw_pvrdma out, so it is built from Debian's source, unchanged.
build_guest_driver() {
  local version source=linux-source-6.1/drivers/infiniband/hw/vmw_pvrdma
  version=$(kernel_version)
  echo "Building vmw_pvrdma for $version" >&2
  "$LAB_REPO/tools/deps" "linux-headers-$version" || {
    echo "If Debian has retired that kernel, remove $LAB_KERNEL and run again." >&2
    return 1
  }
  tar -xf /usr/src/linux-source-6.1.tar.xz --occurrence "$source"
  make -s -C "/usr/src/linux-headers-$version" M="$PWD/$source" CONFIG_INFINIBAND_VMWARE_PVRDMA=m modules
  strip --strip-debug "$source/vmw_pvrdma.ko"
  mv "$source/vmw_pvrdma.ko" "$LAB_KERNEL"
}

prepare_kernel() { once "$LAB_KERNEL" unpack_kernel; }
prepare_guest_driver() { once "$LAB_KERNEL/vmw_pvrdma.ko" build_guest_driver; }

make_initrd() {
  local tree=$1.tree module number=10
  mkdir -p "$tree"/{bin,modules,lower,upper,root}
  cp /bin/busybox "$tree/bin"
  cp "$LAB_REPO/tests/lab/lib/init.sh" "$tree/init"
  chmod +x "$tree/init"
  while read -r module; do
    cp "$module" "$tree/modules/$((number++)).ko"
  done < <(module_files "${BOOT_MODULES[@]}")
  (cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0) >"$1"
  rm -rf "$tree"
}
