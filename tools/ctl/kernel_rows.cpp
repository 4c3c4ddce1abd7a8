#include "tools/ctl/kernel_rows.hpp"

#include <fmt/format.h>
#include <infiniband/verbs.h>

#include <fstream>
#include <map>
#include <set>

#include "proto/cm.hpp"
#include "proto/describe.hpp"
#include "src/control/names.hpp"

namespace madmux::ctl {
namespace {

using kernel::CmIdResource;
using State = CmIdResource::State;

std::string_view kernel_state_name(State state) {
  constexpr std::array kNames{"idle",           "addr_query",     "addr_resolved", "route_query",
                              "route_resolved", "connect",        "disconnect",    "addr_bound",
                              "listen",         "device_removal", "destroying"};
  const auto index = static_cast<size_t>(state);
  return index < kNames.size() ? kNames[index] : "unknown";
}

// An ID keeps its QP's number after that QP has gone, and the device gives the number to another.
std::map<uint32_t, kernel::QpResource> qps_of_one_id(const DeviceResources& device) {
  std::map<uint32_t, size_t> named;
  for (const CmIdResource& id : device.ids) named[id.qp_number] += id.state == State::Connect;
  std::map<uint32_t, kernel::QpResource> qps;
  for (const kernel::QpResource& qp : device.qps) {
    if (qp.number != 0 && named[qp.number] == 1) qps[qp.number] = qp;
  }
  return qps;
}

void add_listener_keys(Record& record, const KernelRow& row) {
  const cm::Address& local = row.id.local;
  record.set_text("local_gid", local.is_wildcard() ? "" : local.gid.to_string());
  // The kernel does not say whether an IPv6 wildcard covers IPv4 too.
  record.set_text("family", local.gid.is_ipv4() ? "ipv4" : local.is_wildcard() ? "" : "ipv6");
  record.set_texts("devices", row.devices);
  for (const char* key : {"remote_gid", "backlog", "pending"}) record.set_text(key, "");
}

void add_connection_keys(Record& record, const KernelRow& row) {
  const CmIdResource& id = row.id;
  record.set_text("port", id.port != 0 ? fmt::format("{}-{}", row.devices.front(), id.port) : "");
  record.set_text("role", !row.is_passive ? "" : *row.is_passive ? "passive" : "active");
  record.set_text("local_gid", id.local.gid.to_string());
  record.set_text("remote_gid", id.remote.is_set() ? id.remote.gid.to_string() : "");
  record.set_known("local_ip_port", id.local.port);
  record.set_known("remote_ip_port", id.remote.port);
  record.set_known("local_qpn", id.qp_number);
  record.set_known("remote_qpn", row.qp ? row.qp->remote_number : 0);
  record.set_flag("orphan", false);
  for (const char* key : {"state_seconds", "retries", "remote_lid", "remote_is_client", "client_comm_id",
                          "wire_comm_id", "remote_client_comm_id", "remote_wire_comm_id", "session"})
    record.set_text(key, "");
}

}  // namespace

PortRange ephemeral_ports() {
  PortRange range;
  return std::ifstream("/proc/sys/net/ipv4/ip_local_port_range") >> range.first >> range.last ? range
                                                                                              : PortRange{};
}

bool KernelRow::is_listener() const { return id.state == State::Listen || id.state == State::AddressBound; }

// To the kernel an ID is in "connect" from the REQ to the DREQ, so only its QP shows how far it has got.
std::string_view KernelRow::state() const {
  if (is_listener()) return id.state == State::Listen ? "listening" : "bound";
  if (id.state < State::Connect) return "resolving";
  if (id.state == State::Disconnect || id.state == State::DeviceRemoval) return "closing";
  if (!qp) return id.state == State::Connect && id.qp_number == 0 ? "connecting" : "unknown";
  return qp->state < IBV_QPS_RTS ? "connecting" : qp->state < IBV_QPS_ERR ? "established" : "closing";
}

uint64_t KernelRow::local_service() const {
  return ip_service_id(static_cast<PortSpace>(id.port_space), id.local.port);
}
uint64_t KernelRow::remote_service() const {
  return ip_service_id(static_cast<PortSpace>(id.port_space), id.remote.port);
}

std::optional<uint64_t> KernelRow::service() const {
  if (is_listener()) return local_service();
  if (!is_passive) return std::nullopt;
  return *is_passive ? local_service() : remote_service();
}

std::vector<KernelRow> listeners_in(const std::vector<DeviceResources>& devices) {
  // Two network namespaces may each have a listener with the same address, so the nth on one device is paired
  // with the nth on the next.
  using Key = std::tuple<uint64_t, Gid, uint32_t, kernel::ResourceCreator>;
  std::map<std::pair<Key, size_t>, size_t> places;
  std::vector<KernelRow> rows;
  for (const DeviceResources& device : devices) {
    std::map<Key, size_t> seen;
    for (const CmIdResource& id : device.ids) {
      KernelRow row{id, {device.name}};
      if (!row.is_listener()) continue;
      if (id.state == State::Listen && (id.local.is_wildcard() || id.local.is_loopback())) {
        const Key key{row.local_service(), id.local.gid, id.local.scope, id.creator};
        const auto [place, is_new] = places.try_emplace({key, seen[key]++}, rows.size());
        if (!is_new) {
          rows[place->second].devices.push_back(device.name);
          continue;
        }
      }
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

std::vector<KernelRow> connections_in(const std::vector<DeviceResources>& devices, PortRange ephemeral) {
  std::set<std::pair<uint64_t, Gid>> listening;
  for (const KernelRow& row : listeners_in(devices)) {
    if (row.id.state == State::Listen)
      listening.emplace(row.local_service(), row.id.local.is_wildcard() ? Gid{} : row.id.local.gid);
  }
  std::vector<KernelRow> rows;
  for (const DeviceResources& device : devices) {
    const auto qps = qps_of_one_id(device);
    for (const CmIdResource& id : device.ids) {
      KernelRow row{id, {device.name}};
      if (row.is_listener()) continue;
      const auto qp = qps.find(id.qp_number);
      if (id.state == State::Connect && qp != qps.end() &&
          qp->second.creator.module.empty() == id.creator.module.empty())
        row.qp = qp->second;
      if (id.state < State::Connect) {
        row.is_passive = false;
      } else if (listening.contains({row.local_service(), id.local.gid}) ||
                 listening.contains({row.local_service(), {}})) {
        row.is_passive = true;
      } else if (ephemeral.contains(id.local.port) != ephemeral.contains(id.remote.port)) {
        row.is_passive = ephemeral.contains(id.remote.port);
      }
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

Record record_of(const KernelRow& row) {
  Record record;
  record.set_text("daemon", "");
  record.set_text("id", fmt::format("{}/{}{}", row.devices.front(), kKernelIdMark, row.id.number));
  record.set_text("state", row.state());
  record.set_text("kernel_state", kernel_state_name(row.id.state));
  const auto service = row.service();
  record.set_text("service", service ? describe_service(*service) : "");
  record.set_text("service_id", service ? fmt::format("{:#018x}", *service) : "");
  record.set_known("service_port", service.value_or(0) & 0xffff);
  row.is_listener() ? add_listener_keys(record, row) : add_connection_keys(record, row);
  record.set_text("backend", "kernel");
  record.set_text("client", "");
  record.set_text("client_kind", "");
  return record;
}

}  // namespace madmux::ctl
