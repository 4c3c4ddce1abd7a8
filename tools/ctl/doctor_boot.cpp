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

// An image is several archives, each compressed in its own way, so the tool that made it has to list it.
std::string list_initramfs(const std::string& image) {
  const std::string command =
      fmt::format("{{ lsinitramfs {0} || lsinitrd {0}; }} 2>/dev/null", shell_word(image));
  // NOLINTNEXTLINE(cert-env33-c): the one word in it that varies is quoted.
  const std::unique_ptr<FILE, int (*)(FILE*)> listing(::popen(command.c_str(), "re"), ::pclose);
  std::string text;
  for (std::array<char, 4096> line{}; listing && std::fgets(line.data(), line.size(), listing.get());)
    text += line.data();
  return text;
}

}  // namespace

void examine_boot(const Options& options, bool wants_every_port, Findings& findings) {
  const std::string release = running_kernel_release();
  for (const std::string& image : {"/boot/initrd.img-" + release, "/boot/initramfs-" + release + ".img"}) {
    std::error_code absent;
    const std::string file = std::filesystem::canonical(image, absent);  // zstd follows no link
    if (absent) continue;
    const std::string listing = list_initramfs(file);
    const auto has = [&](const char* part) { return listing.find(part) != std::string::npos; };
    if (!has("lib/")) {
      const bool is_closed = ::access(image.c_str(), R_OK) != 0;
      return findings.push_back(
          {Level::Note, "initramfs",
           fmt::format("ib_cm may load from {}, which {}", image,
                       is_closed ? "this user cannot read" : "neither lsinitramfs nor lsinitrd lists"),
           is_closed ? doctor_as_root(options) : "file -L " + shell_word(image)});
    }
    if (!has("/ib_cm.ko") || has("modprobe.d/madmux-no-ib-cm.conf")) continue;
    return findings.push_back(
        {Level::Warning, "initramfs",
         fmt::format(
             "{} has ib_cm, which can load there, before madmuxd, at every boot. Unless the root file "
             "system needs RDMA, keep it off:",
             image),
         has("lib/dracut")
             ? fmt::format(
                   "cp {}/dracut.conf /etc/dracut.conf.d/madmux.conf && dracut --force --regenerate-all",
                   kDataDir)
             : fmt::format("cp {}/initramfs-tools-hook /etc/initramfs-tools/hooks/madmux && update-initramfs "
                           "-u -k all",
                           kDataDir)});
  }
  if (!wants_every_port || ::access(kKeepOffFile, F_OK) == 0) return;
  if (::access("/sys/module/ib_ipoib", F_OK) == 0) {
    return findings.push_back(
        {Level::Note, "ib_cm_order",
         "ib_cm did not come from the initramfs, so the daemon started later, or the device appeared "
         "later. Do not keep ib_cm off for good: IPoIB, which this host has loaded, needs it"});
  }
  findings.push_back(
      {Level::Note, "ib_cm_order",
       "ib_cm did not come from the initramfs, so the daemon started later, or the device appeared "
       "later, as a bond's does. If nothing needs the kernel's CM or IPoIB, keep it off for good:",
       fmt::format("cp {}/no-ib-cm.conf {}", kDataDir, kKeepOffFile)});
}

}  // namespace madmux::ctl
