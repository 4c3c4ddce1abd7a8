#pragma once

#include "src/kernel_cm/receipts.hpp"

namespace madmux::kernel {

constexpr const char* kDevicePath = "/dev/infiniband/rdma_cm";

// An open /dev/infiniband/rdma_cm, which owns IDs. Any thread may use it.
class EventChannel {
 public:
  static Result<EventChannel> open();
  int fd() const { return fd_.get(); }

  // These four never wait.
  Number create(Key key, uint16_t port_space, uint8_t qp_type) const;
  bool read_event(rdma_ucm_event_resp& event) const;  // false if there is none
  bool is_withdrawn(Number request) const;
  int join(Key key, Number number, const cm::Address& group, bool send_only) const;  // 0 or an errno

  // This may wait for minutes. The kernel writes `receipt` if a command succeeds that may not be repeated.
  // `earlier` are the channels of earlier runs.
  Answer carry_out(const Command& command, rdma_ucm_query_addr_resp& receipt,
                   std::span<const UniqueFd> earlier) const;
  Answer carry_out(const Command& command) const;  // for an ID that no later run needs
  // Receipts rest on how Linux splits a writev() to this device, which is no promise of its.
  Result<> check_receipts() const;

 private:
  explicit EventChannel(UniqueFd fd) : fd_(std::move(fd)) {}

  int adopt(Number number, std::span<const UniqueFd> earlier) const;
  int locate(Number number, Facts& facts) const;
  int describe(const Command& command, Facts& facts) const;
  int resolve_address(const Command& command, rdma_ucm_query_addr_resp& receipt) const;
  int resolve_route(const Command& command, rdma_ucm_query_addr_resp& receipt) const;
  int connect(const Command& command, rdma_ucm_query_addr_resp& receipt) const;
  template <typename Value>
  void set_option(Number number, uint32_t name, Value value) const;

  UniqueFd fd_;
};

// Of the broadcast group of the IPoIB netdev that has this address; 0 if the kernel does not tell.
uint32_t ipoib_qkey(const GidEntry& entry);
// The entry of the RoCE port's default version, among those with this address. Nothing if the kernel does not
// tell.
std::optional<uint8_t> default_gid_index(const PortInfo& port, const GidEntry& entry);

CmEvent event_of(const Receipts::EventSlot& slot);
madmux_group group_of(const Receipts::EventSlot& slot);  // of a join's event

}  // namespace madmux::kernel
