// Why ib_cm was there before the daemon.

#include <fmt/format.h>

#include <cstdio>
#include <filesystem>
#include <memory>

#include "src/fabric/kernel_release.hpp"
#include "tools/ctl/doctor.hpp"

namespace madmux::ctl {
namespace {

constexpr const char* kDataDir = MADMUX_DATA_DIR;

struct Contents {
  bool listed = false, has_ib_cm = false, keeps_it_off = false, by_dracut = false;
};

// An image is several archives, each compressed in its own way, so the tool that made it has to list it.
Contents list_initramfs(const std::string& image) {
  const std::string command =
      fmt::format("{{ lsinitramfs {0} || lsinitrd {0}; }} 2>/dev/null", shell_word(image));
  // NOLINTNEXTLINE(cert-env33-c): the one word in it that varies is quoted.
  const std::unique_ptr<FILE, int (*)(FILE*)> listing(::popen(command.c_str(), "re"), ::pclose);
  Contents contents;
  for (std::array<char, 4096> buffer{}; listing && std::fgets(buffer.data(), buffer.size(), listing.get());) {
    const auto has = [line = std::string_view(buffer.data())](const char* part) {
      return line.find(part) != line.npos;
    };
    contents.listed = contents.listed || has("lib/");
    contents.has_ib_cm = contents.has_ib_cm || has("/ib_cm.ko");
    contents.keeps_it_off = contents.keeps_it_off || has("modprobe.d/madmux-no-ib-cm.conf");
    contents.by_dracut = contents.by_dracut || has("lib/dracut");
  }
  return contents;
}

}  // namespace

void examine_boot(bool wants_every_port, Findings& findings) {
  const std::string release = running_kernel_release();
  for (const std::string& image : {"/boot/initrd.img-" + release, "/boot/initramfs-" + release + ".img"}) {
    std::error_code absent;
    const std::string file = std::filesystem::canonical(image, absent);  // zstd follows no link
    if (absent) continue;
    const Contents contents = list_initramfs(file);
    if (!contents.listed) {
      const bool is_closed = ::access(image.c_str(), R_OK) != 0;
      return findings.push_back(
          {Level::Note, "initramfs",
           fmt::format("ib_cm may load from {}, which {}", image,
                       is_closed ? "this user cannot read" : "neither lsinitramfs nor lsinitrd lists"),
           is_closed ? "sudo madmuxctl doctor" : "file -L " + shell_word(image)});
    }
    if (!contents.has_ib_cm || contents.keeps_it_off) continue;
    return findings.push_back(
        {Level::Warning, "initramfs",
         fmt::format(
             "{} has ib_cm, which can load there, before madmuxd, at every boot. Unless the root file "
             "system needs RDMA, keep it off:",
             image),
         contents.by_dracut
             ? fmt::format(
                   "cp {}/dracut.conf /etc/dracut.conf.d/madmux.conf && dracut --force --regenerate-all",
                   kDataDir)
             : fmt::format("cp {}/initramfs-tools-hook /etc/initramfs-tools/hooks/madmux && update-initramfs "
                           "-u -k all",
                           kDataDir)});
  }
  if (!wants_every_port || ::access(kKeepOffFile, F_OK) == 0) return;
  findings.push_back(
      {Level::Note, "ib_cm_order",
       "ib_cm did not come from the initramfs, so the daemon started later, or the device appeared "
       "later, as a bond's does. If no device needs the kernel's CM, keep it off for good:",
       fmt::format("cp {}/no-ib-cm.conf {}", kDataDir, kKeepOffFile)});
}

}  // namespace madmux::ctl
