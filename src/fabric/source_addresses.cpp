#include "src/fabric/source_addresses.hpp"

#include <linux/if_addr.h>

#include <algorithm>
#include <map>
#include <tuple>

namespace madmux {
namespace {

using Scope = std::pair<bool, bool>;
using Subnet = std::tuple<Scope, unsigned, Gid>;

Scope scope_of(const Gid& gid) { return {gid.is_ipv4(), gid.is_link_local()}; }

// libvirt gives the addresses that it adds a prefix of length 0.
bool has_subnet(const GidPrefix& address) {
  return address.length_bits != 128 && address.length_bits != (address.base.is_ipv4() ? 96 : 0);
}

// The addresses of a scope that have no subnet count as sharing one.
Subnet subnet_of(const GidPrefix& address) {
  const unsigned length = has_subnet(address) ? address.length_bits : 0;
  Gid network = address.base;
  for (unsigned bit = length; bit < 128; ++bit) network.bytes[bit / 8] &= ~(0x80U >> bit % 8);
  return {scope_of(address.base), length, network};
}

bool is_eligible(const AssignedAddress& one) {
  return !(one.flags & (one.address.base.is_ipv4() ? IFA_F_SECONDARY : IFA_F_DEPRECATED));
}

}  // namespace

std::set<Gid> source_addresses(const std::vector<AssignedAddress>& addresses) {
  std::map<Subnet, uint32_t> oldest;
  std::set<Scope> with_subnet;
  for (const AssignedAddress& one : addresses) {
    if (!is_eligible(one)) continue;
    uint32_t& made_at = oldest.try_emplace(subnet_of(one.address), one.made_at).first->second;
    made_at = std::min(made_at, one.made_at);
    if (has_subnet(one.address)) with_subnet.insert(scope_of(one.address.base));
  }
  const auto leads = [&](const AssignedAddress& one) {
    return is_eligible(one) && one.made_at == oldest.at(subnet_of(one.address)) &&
           (has_subnet(one.address) || !with_subnet.contains(scope_of(one.address.base)));
  };
  std::set<Gid> sources;
  for (const AssignedAddress& one : addresses) {
    if (!(one.flags & IFA_F_PERMANENT) || leads(one)) sources.insert(one.address.base);
  }
  return sources;
}

}  // namespace madmux
