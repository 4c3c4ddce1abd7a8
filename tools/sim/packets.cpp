#include "tools/sim/packets.hpp"

#include <netinet/in.h>
#include <pcap/dlt.h>

#include "proto/cm.hpp"

namespace madmux::sim {
namespace {

constexpr unsigned kIpv4 = 0x0800, kIpv6 = 0x86dd, kRoceV1 = 0x8915, kRoceUdpPort = 4791;

// Each layer takes its header and calls the next. Bytes past the end read as 0, and mark the packet as short.
class Dissector {
 public:
  explicit Dissector(std::span<const uint8_t> bytes) : rest_(bytes) {}

  Packet packet;

  void ethernet() {
    skip(12);
    ether_type(take(2));
  }

  void cooked() {
    skip(14);
    ether_type(take(2));
  }

  void cooked2() {
    const uint32_t type = take(2);
    skip(18);
    ether_type(type);
  }

  void ip() {
    if (!rest_.empty()) ether_type(rest_[0] >> 4 == 4 ? kIpv4 : kIpv6);
  }

  void erf() {
    constexpr uint32_t kEthernet = 2, kInfiniBand = 21, kMore = 0x80;
    skip(8);
    const uint32_t type = take(1);
    skip(7);
    for (uint32_t last = type; last & kMore; skip(7)) last = take(1);  // extension headers
    if ((type & ~kMore) == kInfiniBand) infiniband();
    if ((type & ~kMore) != kEthernet) return;
    skip(2);
    ethernet();
  }

  void infiniband() {
    constexpr uint32_t kLocal = 2, kGlobal = 3;
    const uint32_t next_header = take(2) & 3;
    packet.destination_lid = static_cast<uint16_t>(take(2));
    skip(2);
    packet.source_lid = static_cast<uint16_t>(take(2));
    if (next_header == kGlobal) ipv6_or_grh();
    if (next_header == kLocal || next_header == kGlobal) transport();
  }

 private:
  void skip(size_t count) {
    short_ = short_ || count > rest_.size();
    rest_ = rest_.subspan(std::min(count, rest_.size()));
  }

  uint32_t take(size_t count) {
    uint32_t value = 0;
    for (size_t i = 0; i < count && count <= rest_.size(); ++i) value = value << 8 | rest_[i];
    skip(count);
    return value;
  }

  Gid take_address(size_t size) {
    const Gid gid = rest_.size() < size ? Gid{}
                    : size == 4         ? Gid::from_ipv4(rest_.data())
                                        : Gid::from_bytes(rest_.data());
    skip(size);
    return gid;
  }

  void ether_type(uint32_t type) {
    for (; type == 0x8100 || type == 0x88a8 || type == 0x9100; type = take(2)) skip(2);  // VLAN tags
    if (type == kIpv4) ipv4();
    if (type == kIpv6) ipv6();
    if (type != kRoceV1) return;
    ipv6_or_grh();
    transport();
  }

  void ipv4() {
    const size_t size = size_t{4} * (take(1) & 15);
    skip(5);
    const bool is_fragment = (take(2) & 0x3fff) != 0;
    const uint32_t protocol = take(2) & 0xff;
    skip(2);
    packet.envelope.source = take_address(4);
    packet.envelope.destination = take_address(4);
    if (size < 20 || is_fragment || protocol != IPPROTO_UDP) return;
    skip(size - 20);
    udp();
  }

  // The two have one layout. Returns the next header.
  uint32_t ipv6_or_grh() {
    skip(6);
    const uint32_t next = take(2) >> 8;
    packet.envelope.source = take_address(16);
    packet.envelope.destination = take_address(16);
    return next;
  }

  void ipv6() {
    uint32_t next = ipv6_or_grh();
    while (!short_ && (next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING || next == IPPROTO_DSTOPTS)) {
      next = take(1);
      skip(size_t{8} * take(1) + 6);
    }
    if (next == IPPROTO_UDP) udp();
  }

  void udp() {
    if ((take(4) & 0xffff) != kRoceUdpPort) return;
    skip(4);
    transport();
  }

  // It counts as cut short as long as all that is left of it could be a CM message's.
  void transport() {
    constexpr uint32_t kUdSendOnly = 0x64;
    const auto differs = [this](uint32_t value, uint32_t wanted) { return !short_ && value != wanted; };
    if (differs(take(1), kUdSendOnly)) return;
    skip(4);
    if (differs(take(3), 1)) return;  // the destination QP
    packet.psn = take(4) & 0xffffff;
    skip(8);  // the DETH
    if (rest_.size() >= 2 && rest_[1] != header::kCmClass) return;
    packet.is = rest_.size() < kMadSize ? Packet::Is::CutShort : Packet::Is::Cm;
    if (packet.is == Packet::Is::Cm) std::copy_n(rest_.begin(), kMadSize, packet.envelope.mad.bytes.begin());
  }

  std::span<const uint8_t> rest_;
  bool short_ = false;
};

using Layer = void (Dissector::*)();

Layer first_layer(int link_type) {
  switch (link_type) {
    case DLT_EN10MB: return &Dissector::ethernet;
    case DLT_LINUX_SLL: return &Dissector::cooked;
    case DLT_LINUX_SLL2: return &Dissector::cooked2;
    case DLT_RAW:
    case DLT_IPV4:
    case DLT_IPV6: return &Dissector::ip;
    case DLT_ERF: return &Dissector::erf;
    case DLT_INFINIBAND: return &Dissector::infiniband;
    default: return nullptr;
  }
}

}  // namespace

bool can_dissect(int link_type) { return first_layer(link_type) != nullptr; }

Packet dissect(int link_type, std::span<const uint8_t> bytes) {
  Dissector dissector(bytes);
  if (const Layer layer = first_layer(link_type)) (dissector.*layer)();
  return dissector.packet;
}

}  // namespace madmux::sim
