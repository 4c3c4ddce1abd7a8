#include "src/kernel_cm/resources.hpp"

#include <endian.h>
#include <infiniband/ib.h>
#include <netlink/attr.h>
#include <rdma/rdma_netlink.h>

#include "src/core/programs/views.hpp"

namespace madmux::kernel {
namespace {

const nlattr* field_of(const nlattr* entry, int type) {
  return nla_find(static_cast<const nlattr*>(nla_data(entry)), nla_len(entry), type);
}

// Zero if the entry lacks it.
template <typename Value>
Value read_field(const nlattr* entry, int type) {
  Value value{};
  nla_memcpy(&value, field_of(entry, type), sizeof value);
  return value;
}

cm::Address address_in(const nlattr* entry, int type) {
  if (const auto native = read_field<sockaddr_ib>(entry, type); native.sib_family == AF_IB)
    return {Gid::from_bytes(native.sib_addr.sib_raw), 0, static_cast<uint16_t>(be64toh(native.sib_sid)),
            AF_IB};
  return cm::from_socket_address({.in6 = read_field<sockaddr_in6>(entry, type)}).value_or(cm::Address{});
}

ResourceCreator creator_in(const nlattr* entry) {
  const nlattr* module = field_of(entry, RDMA_NLDEV_ATTR_RES_KERN_NAME);
  return {module ? nla_get_string(module) : "", read_field<pid_t>(entry, RDMA_NLDEV_ATTR_RES_PID)};
}

}  // namespace

std::optional<CmIdResource> CmIdResource::parse(const nlattr* entry) {
  if (!field_of(entry, RDMA_NLDEV_ATTR_RES_STATE)) return std::nullopt;
  return CmIdResource{read_field<uint32_t>(entry, RDMA_NLDEV_ATTR_RES_CM_IDN),
                      read_field<uint32_t>(entry, RDMA_NLDEV_ATTR_PORT_INDEX),
                      read_field<State>(entry, RDMA_NLDEV_ATTR_RES_STATE),
                      static_cast<uint16_t>(read_field<uint32_t>(entry, RDMA_NLDEV_ATTR_RES_PS)),
                      address_in(entry, RDMA_NLDEV_ATTR_RES_SRC_ADDR),
                      address_in(entry, RDMA_NLDEV_ATTR_RES_DST_ADDR),
                      read_field<uint32_t>(entry, RDMA_NLDEV_ATTR_RES_LQPN),
                      creator_in(entry)};
}

std::optional<QpResource> QpResource::parse(const nlattr* entry) {
  if (!field_of(entry, RDMA_NLDEV_ATTR_RES_LQPN)) return std::nullopt;
  return QpResource{read_field<uint32_t>(entry, RDMA_NLDEV_ATTR_RES_LQPN),
                    read_field<uint32_t>(entry, RDMA_NLDEV_ATTR_RES_RQPN),
                    read_field<uint8_t>(entry, RDMA_NLDEV_ATTR_RES_STATE), creator_in(entry)};
}

}  // namespace madmux::kernel
