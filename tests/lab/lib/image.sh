# shellcheck shell=bash
# What the lab boots: Debian's kernel, unpacked into the cache and never installed, and a small initrd.

LAB_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/madmux
BOOT_MODULES=(virtio_pci 9pnet_virtio 9p overlay)

# choose_kernel 6.1|6.12|7: sets LAB_KERNEL, the folder that the functions below work on.
choose_kernel() {
  case $1 in
    6.1) LAB_KERNEL=$LAB_CACHE/kernel-1 kernel_package=linux-image-amd64 ;;
    6.12) LAB_KERNEL=$LAB_CACHE/kernel-6.12 kernel_package=linux-image-6.12-amd64 ;;
    7) LAB_KERNEL=$LAB_CACHE/kernel-7 kernel_package=backport ;;
    *) echo "The lab has no Linux '$1'. Set LAB_LINUX to 6.1, 6.12 or 7." >&2 && return 2 ;;
  esac
}

# once FILE COMMAND...: runs it in a scratch folder unless FILE exists. Other runs wait for it.
once() {
  [[ -e $1 ]] && return
  mkdir -p "$LAB_CACHE"
  (
    flock 9
    [[ -e $1 ]] && exit
    scratch=$(mktemp -d "$LAB_KERNEL.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch" || exit
    "${@:2}"
  ) 9>"$LAB_KERNEL.lock"
}

kernel_version() { ls "$LAB_KERNEL/lib/modules"; }

# module_files MODULE...: their files and those that they need, in the order of loading.
module_files() {
  modprobe -C /dev/null -d "$LAB_KERNEL" -S "$(kernel_version)" --show-depends -a "$@" |
    awk '$1 == "insmod" { sub(/^insmod /, ""); sub(/ +$/, ""); if (!seen[$0]++) print }'
}

# retrying_with_fresh_lists COMMAND...: apt's lists may name files that Debian has replaced.
retrying_with_fresh_lists() {
  "$@" && return
  if ((EUID == 0)); then apt-get -qq update; else sudo apt-get -qq update; fi
  "$@"
}

download_kernel() {
  apt-get -qq download "$(apt-cache depends "$kernel_package" | awk '/Depends: linux-image/ { print $2 }')"
}

# Sets `options` for Debian 13 and its backports: package lists of its own, so that this machine's sources stay as they are.
open_backports() {
  local mirror suite
  options=(-o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$PWD/lists"
    -o "Dir::Cache=$PWD/cache" -o Dir::State::Status=/dev/null -o APT::Sandbox::User="$(id -un)")
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Origin: Debian' | sed -n 1p)
  mkdir -p lists/partial cache
  for suite in trixie{,-backports}; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:-http://deb.debian.org/debian} $suite main"
  done >sources.list
  options+=(-o APT::Default-Release=trixie-backports)
  apt-get "${options[@]}" -qq update
}

download_backport() {
  local options release
  open_backports
  release=$(apt-cache "${options[@]}" depends linux-image-amd64 | sed -n 's/.*Depends: linux-image-//p')
  [[ $release == 7.* ]] || { echo "Debian 13's backports have Linux '$release', not 7. Choose another LAB_LINUX." >&2 && return 1; }
  apt-get "${options[@]}" -qq download linux-{binary,modules,base}-"$release"
}

# Gives it the layout of Debian 12's packages.
unpack_backport() {
  local package
  download_backport
  for package in linux-*.deb; do dpkg -x "$package" root; done
  mkdir -p root/lib root/boot
  mv root/usr/lib/modules root/lib
  mv root/lib/modules/*/vmlinuz root/boot/vmlinuz-7
}

unpack_kernel() {
  local offset size image
  echo "Fetching Debian's kernel into $LAB_KERNEL" >&2
  if [[ $kernel_package == backport ]]; then
    unpack_backport
  else
    retrying_with_fresh_lists download_kernel
    dpkg -x linux-image-*.deb root
  fi
  depmod -b root "$(ls root/lib/modules)"
  # Decompressing here saves seconds on every emulated boot, and far more in a guest.
  # x86's boot header says where the compressed kernel is. Its last 4 bytes are the size of what comes out.
  image=$(echo root/boot/vmlinuz-*)
  read -r offset size < <(od -An -tu4 -j $((0x248)) -N 8 "$image")
  offset=$((offset + 512 * (1 + $(od -An -tu1 -j $((0x1f1)) -N 1 "$image"))))
  dd if="$image" iflag=skip_bytes,count_bytes skip="$offset" count=$((size - 4)) bs=1M status=none | zstd -dq >root/vmlinux
  mv root "$LAB_KERNEL"
}

# build_driver FOLDER OPTION: one that Debian's kernel leaves out, from Debian's source, unchanged.
build_driver() {
  local source=linux-source-6.1/drivers/infiniband/$1
  tar -xf /usr/src/linux-source-6.1.tar.xz --occurrence "$source"
  build_module "$source" "${1##*/}" "$2=m"
}

# build_module FOLDER NAME [OPTION]
build_module() {
  local version
  version=$(kernel_version)
  echo "Building $2 for $version" >&2
  "$LAB_REPO/tools/deps" "linux-headers-$version" || {
    echo "If Debian has retired that kernel, remove $LAB_KERNEL and run again." >&2
    return 1
  }
  make -s -C "/usr/src/linux-headers-$version" M="$PWD/$1" "${@:3}" modules
  strip --strip-debug "$1/$2.ko"
  mv "$1/$2.ko" "$LAB_KERNEL"
}

# Its headers need Debian 13's compiler and libc, so those get a root of their own.
unpack_backport_builder() {
  local options package
  open_backports
  apt-get "${options[@]}" --simulate --no-install-recommends install "linux-headers-$(kernel_version)" base-files binutils \
    coreutils dash findutils grep kmod make mawk sed | awk '$1 == "Inst" { print $2 }' | xargs apt-get "${options[@]}" -qq download
  for package in *.deb; do dpkg -x "$package" root; done
  ln -s mawk root/usr/bin/awk
  touch root/dev/null
  mv root "$LAB_KERNEL/builder"
}

build_adapter() {
  local root=$LAB_KERNEL/builder
  cp -r "$LAB_REPO/tests/lab/infiniband/adapter" .
  if [[ $kernel_package == backport ]]; then
    rm -rf "$root/adapter" && mv adapter "$root"
    unshare --map-root-user --pid --fork --mount-proc --root "$root" make -s -C "/usr/src/linux-headers-$(kernel_version)" M=/adapter modules
    strip --strip-debug -o "$1" "$root/adapter/lab_adapter.ko"
  else
    build_module adapter lab_adapter
    mv "$LAB_KERNEL/lab_adapter.ko" "$1"
  fi
}

# provide_adapter FILE: the module of the made-up InfiniBand adapter.
provide_adapter() {
  local module
  module=$LAB_KERNEL/adapter-$(cat "$LAB_REPO"/tests/lab/infiniband/adapter/* | cksum | cut -d ' ' -f 1).ko
  [[ $kernel_package != backport ]] || once "$LAB_KERNEL/builder" unpack_backport_builder
  once "$module" build_adapter "$module"
  cp "$module" "$1"
}

# What installing systemd, udev and rdma-core would add to this machine, where they would start services.
missing_services() {
  apt-get --simulate --no-install-recommends --no-upgrade install systemd udev rdma-core | awk '$1 == "Inst" { print $2 }'
}

download_services() { missing_services | xargs -r apt-get -qq download; }

unpack_services() {
  local package
  echo "Unpacking systemd, udev and rdma-core into $services, as far as they are not installed" >&2
  retrying_with_fresh_lists download_services
  mkdir root
  for package in *.deb; do [[ ! -e $package ]] || dpkg -x "$package" root; done
  rm -rf root/usr/share/{doc,locale,man} root/lib/udev/hwdb.d
  tar -c --owner root --group root -C root -f services.tar .
  mv services.tar "$services"
}

# provide_services FILE: an archive of them, which the machine that boots systemd unpacks over its root.
provide_services() {
  local services
  services=$LAB_KERNEL/services-$(retrying_with_fresh_lists missing_services | cksum | cut -d ' ' -f 1).tar
  once "$services" unpack_services
  cp "$services" "$1"
}

prepare_kernel() { once "$LAB_KERNEL" unpack_kernel; }
prepare_guest_driver() { once "$LAB_KERNEL/vmw_pvrdma.ko" build_driver hw/vmw_pvrdma CONFIG_INFINIBAND_VMWARE_PVRDMA; }
prepare_soft_iwarp() { once "$LAB_KERNEL/siw.ko" build_driver sw/siw CONFIG_RDMA_SIW; }

make_initrd() {
  local tree=$1.tree module number=10
  mkdir -p "$tree"/{bin,modules,lower,upper,root}
  cp /bin/busybox "$tree/bin"
  cp "$LAB_REPO/tests/lab/lib/init.sh" "$tree/init"
  chmod +x "$tree/init"
  while read -r module; do
    xz -dcf "$module" >"$tree/modules/$number.ko"
    number=$((number + 1))
  done < <(module_files "${BOOT_MODULES[@]}")
  (cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0) >"$1"
  rm -rf "$tree"
}
