#include "src/fabric/sysfs.hpp"

#include <unistd.h>

#include <filesystem>

#include "src/base/text.hpp"

namespace madmux {
namespace {

tl::unexpected<Error> unreadable(const std::string& path, int error) {
  const bool short_of_files = error == EMFILE || error == ENFILE;
  return fail("cannot read {}: {}; {}", path, errno_text(error),
              short_of_files ? "raise the limit on open files" : "check the device with 'rdma link'");
}

// Colons are left out, as a GUID has them.
Result<uint64_t> read_number(const std::string& path, int base) {
  auto text = read_attribute(path);
  if (!text) return tl::unexpected(text.error());
  std::erase(*text, ':');
  char* end = nullptr;
  const uint64_t value = std::strtoull(text->c_str(), &end, base);
  if (end == text->c_str()) return fail("{} holds no number; check the device with 'rdma link'", path);
  return value;
}

bool has_entry(const std::string& directory, const char* name) {
  return ::access((directory + "/" + name).c_str(), F_OK) == 0;
}

// Another network namespace than the device's own sees a copy of it. Its ports have no counters of any kind.
bool is_namespace_copy(const std::string& port) {
  return has_entry(port, "state") && !has_entry(port, "counters") && !has_entry(port, "hw_counters");
}

}  // namespace

Result<std::optional<std::string>> read_attribute_unless(int absent, const std::string& path) {
  auto text = read_small_file(path);
  if (!text && errno != absent) return unreadable(path, errno);
  return text;
}

Result<std::string> read_attribute(const std::string& path) {
  if (auto text = read_small_file(path)) return *text;
  return unreadable(path, errno);
}

Result<std::vector<std::string>> list_directory(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && error.value() != ENOENT) return unreadable(path, error.value());
  std::sort(names.begin(), names.end());
  return names;
}

std::string port_directory(const std::string& device, unsigned number, const std::string& sysfs) {
  return fmt::format("{}/class/infiniband/{}/ports/{}", sysfs, device, number);
}

Result<std::vector<std::string>> list_rdma_devices(const std::string& sysfs) {
  return list_directory(sysfs + "/class/infiniband");
}

Result<std::vector<unsigned>> list_rdma_ports(const std::string& device, const std::string& sysfs) {
  const auto names = list_directory(fmt::format("{}/class/infiniband/{}/ports", sysfs, device));
  if (!names) return tl::unexpected(names.error());
  std::vector<unsigned> numbers;
  for (const std::string& name : *names)
    numbers.push_back(static_cast<unsigned>(std::strtoul(name.c_str(), nullptr, 10)));
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

bool rdma_device_is_gone(const std::string& device) {
  return ::access(fmt::format("{}/{}", kSysfsDevices, device).c_str(), F_OK) != 0 && errno == ENOENT;
}

bool is_iwarp_device(const std::string& device, const std::string& sysfs) {
  return read_small_file(fmt::format("{}/class/infiniband/{}/node_type", sysfs, device))
      .value_or("")
      .ends_with("RNIC");
}

// Anything but a clear no counts as yes, so that a lack of descriptors takes no port away.
bool kernel_cm_serves(const std::string& device, unsigned number, const std::string& sysfs) {
  const std::string port = port_directory(device, number, sysfs);
  if (has_entry(port, "cm_rx_msgs") || is_namespace_copy(port)) return true;
  const auto type =
      read_attribute_unless(ENOENT, fmt::format("{}/class/infiniband/{}/node_type", sysfs, device));
  return !type || type->value_or("").ends_with("RNIC");
}

Result<PortInfo> read_port_info(const std::string& device, unsigned number, const std::string& sysfs) {
  if (number > UINT8_MAX) {
    return fail("{} port {} cannot be served: umad and librdmacm have one byte for a port's number", device,
                number);
  }
  const std::string directory = port_directory(device, number, sysfs);
  const auto link_layer = read_attribute(directory + "/link_layer");
  if (!link_layer) return tl::unexpected(link_layer.error());
  const bool ethernet = *link_layer == "Ethernet";
  const auto guid = read_number(fmt::format("{}/class/infiniband/{}/node_guid", sysfs, device), 16);
  const auto state = read_attribute(directory + "/state");
  if (!state) return tl::unexpected(state.error());
  const auto lid = ethernet ? 0 : read_number(directory + "/lid", 16);
  const auto lmc = ethernet ? 0 : read_number(directory + "/lid_mask_count", 10);
  for (const auto* value : {&guid, &lid, &lmc}) {
    if (!*value) return tl::unexpected(value->error());
  }
  return PortInfo{.device = device,
                  .number = static_cast<uint8_t>(number),
                  .link_layer = ethernet ? LinkLayer::Ethernet : LinkLayer::InfiniBand,
                  .active = state->starts_with("4:"),
                  .node_guid = *guid,
                  .lid = static_cast<uint16_t>(*lid),
                  .lmc = static_cast<uint8_t>(*lmc & 7)};
}

Result<std::vector<uint16_t>> read_pkeys(const std::string& device, unsigned number,
                                         const std::string& sysfs) {
  const std::string directory = port_directory(device, number, sysfs) + "/pkeys";
  const auto files = list_directory(directory);
  if (!files) return tl::unexpected(files.error());
  std::vector<uint16_t> pkeys;
  while (pkeys.size() < files->size()) {
    const auto pkey = read_number(fmt::format("{}/{}", directory, pkeys.size()), 16);
    if (!pkey) return tl::unexpected(pkey.error());
    pkeys.push_back(static_cast<uint16_t>(*pkey));
  }
  return pkeys;
}

Result<std::vector<UmadNode>> list_umad_nodes(const std::string& sysfs) {
  const std::string directory = sysfs + "/class/infiniband_mad/";
  const auto names = list_directory(directory);
  if (!names) return tl::unexpected(names.error());
  std::vector<UmadNode> nodes;
  for (const std::string& name : *names) {
    if (!name.starts_with("umad")) continue;
    const auto device = read_attribute(directory + name + "/ibdev");
    const auto port = read_number(directory + name + "/port", 10);
    if (!device || !port) return tl::unexpected(device ? port.error() : device.error());
    nodes.push_back(
        {static_cast<unsigned>(std::strtoul(&name[4], nullptr, 10)), *device, static_cast<unsigned>(*port)});
  }
  return nodes;
}

Result<std::set<std::pair<std::string, unsigned>>> list_mad_ports(const std::string& sysfs) {
  std::set<std::pair<std::string, unsigned>> ports;
  if (::access((sysfs + "/class/infiniband_mad").c_str(), F_OK) == 0) {
    const auto nodes = list_umad_nodes(sysfs);
    if (!nodes) return tl::unexpected(nodes.error());
    for (const UmadNode& node : *nodes) ports.emplace(node.device, node.port);
    return ports;
  }
  const auto devices = list_rdma_devices(sysfs);
  if (!devices) return tl::unexpected(devices.error());
  for (const std::string& device : *devices) {
    const auto numbers = list_rdma_ports(device, sysfs);
    if (!numbers) return tl::unexpected(numbers.error());
    for (const unsigned number : *numbers) ports.emplace(device, number);
  }
  return ports;
}

Result<std::optional<RoceDefaults>> read_roce_defaults(const std::string& device, unsigned number,
                                                       const std::string& sysfs) {
  const std::string directory = fmt::format("{}/kernel/config/rdma_cm/{}/ports/{}/", sysfs, device, number);
  const auto mode = read_small_file(directory + "default_roce_mode");
  // The directory outlasts its device, and then has no values.
  if (!mode && (errno == ENOENT || errno == ENODEV)) return std::nullopt;
  if (!mode) return unreadable(directory + "default_roce_mode", errno);
  return read_number(directory + "default_roce_tos", 10).map([&](uint64_t tos) {
    return std::optional(
        RoceDefaults{static_cast<uint8_t>(tos), *mode == "RoCE v2" ? RoceVersion::V2 : RoceVersion::V1});
  });
}

}  // namespace madmux
