#include "tools/ctl/socket_holders.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "proto/gid.hpp"
#include "src/base/process.hpp"
#include "src/base/text.hpp"
#include "tools/ctl/clients.hpp"

namespace madmux::ctl {
namespace {

// By inode, in the proxy's network namespace.
std::map<ino_t, proxy::InfoName> socket_names(pid_t proxy) {
  std::map<ino_t, proxy::InfoName> names;
  std::ifstream table(fmt::format("/proc/{}/net/unix", proxy));
  for (std::string line; std::getline(table, line);) {
    const size_t at = line.find(" @madmux:");
    if (at == std::string::npos) continue;
    ino_t inode = 0;
    std::istringstream(line.substr(line.rfind(' ', at - 1), at)) >> inode;
    if (const auto name = proxy::parse_name<proxy::InfoName>('\0' + line.substr(at + 2)))
      names[inode] = *name;
  }
  return names;
}

// QP numbers repeat from device to device, and listeners and requests have none.
bool describes(const Record& row, const proxy::InfoName& name) {
  const auto has_address = [&](const char* key, const Gid& address) {
    return !row.has(key) || row.text(key) == address.to_string();
  };
  if (!has_address("local_gid", {name.local}) || !has_address("remote_gid", {name.peer})) return false;
  const bool is_listener = (name.flags & proxy::InfoName::kListener) != 0;
  if (row.text("state") == "listening")
    return is_listener && row.number("service_port") == ntohs(name.local_port);
  return !is_listener &&
         (!row.has("remote_ip_port") || row.number("remote_ip_port") == ntohs(name.peer_port));
}

}  // namespace

SocketHolders::SocketsByQp SocketHolders::sockets_of(pid_t proxy) {
  namespace fs = std::filesystem;
  const auto names = socket_names(proxy);
  SocketsByQp sockets;
  std::error_code error;
  for (fs::directory_iterator task(fmt::format("/proc/{}/task", proxy), error), end; task != end;
       task.increment(error)) {
    const auto thread = proxy::ThreadName::parse(read_small_file(task->path() / "comm").value_or(""));
    const auto name = thread ? names.find(thread->inode) : names.end();
    if (name != names.end()) sockets.emplace(thread->qp_number, Socket{name->first, name->second});
  }
  return sockets;
}

std::set<pid_t> SocketHolders::annotate(Record& row) {
  if (row.text("command") != "madmux-proxy" || !row.has("backend")) return {};
  const pid_t proxy = process_of_client(row);
  if (!proxies_.contains(proxy)) proxies_[proxy] = sockets_of(proxy);
  if (!open_) open_ = OpenSockets::scan();

  std::set<pid_t> holders;
  bool is_socket = false;
  for (auto [one, end] = proxies_[proxy].equal_range(row.number("local_qpn")); one != end; ++one) {
    if (!describes(row, one->second.name)) continue;
    is_socket = true;
    const std::vector<pid_t>& pids = open_->holders[one->second.inode];
    holders.insert(pids.begin(), pids.end());
  }
  if (!is_socket) return {};  // The proxy is still connecting, and so is the owner.

  row = Record::parse(row.dump()).value_or(row);  // a copy in which the shared keys can be changed
  row.set_number("proxy_pid", proxy);
  row.set_numbers("owner_pids", {holders.begin(), holders.end()});
  if (row.has("possible_owner_pids")) row.set_numbers("possible_owner_pids", {});
  row.set_text("owners_note", !open_->is_complete
                                  ? "there may be more owners: some processes are closed to this user"
                              : holders.empty() ? "owners cannot be seen: the socket is on its way between "
                                                  "processes, has just closed, or is in another pid namespace"
                                                : "");
  if (holders.empty()) return {};
  row.set_text("command", command_of(*holders.begin()));
  row.set_optional("uid", user_of_process(*holders.begin()));
  return holders;
}

}  // namespace madmux::ctl
