#include "tools/ctl/pcap.hpp"

#include <netinet/in.h>
#include <pcap/pcap.h>

#include <memory>

namespace madmux::ctl {
namespace {

constexpr unsigned kRoceUdpPort = 4791, kHopLimit = 64;

void put(std::string& out, uint64_t value, unsigned bytes) {
  while (bytes-- > 0) out += static_cast<char>(value >> (8 * bytes));
}

void put_tail(std::string& out, const Gid& gid, ptrdiff_t bytes) {
  out.append(gid.bytes.end() - bytes, gid.bytes.end());
}

std::string udp_datagram(const Mad& mad) {
  std::string payload;
  put(payload, 0x6400'ffff, 4);  // BTH: UD Send Only, with the default P_Key
  put(payload, 1, 4);            // to QP 1
  put(payload, 0, 4);            // PSN
  put(payload, 0x8001'0000, 4);  // DETH: QP 1's Q_Key
  put(payload, 1, 4);            // from QP 1
  payload.append(mad.bytes.begin(), mad.bytes.end());
  put(payload, 0, 4);  // the ICRC, which never reaches the daemon

  std::string out;
  put(out, kRoceUdpPort, 2);
  put(out, kRoceUdpPort, 2);
  put(out, 8 + payload.size(), 2);
  put(out, 0, 2);  // RoCE has no UDP checksum
  return out + payload;
}

std::string ipv4_header(const Envelope& envelope, size_t payload_bytes) {
  const auto with_checksum = [&](uint16_t checksum) {
    std::string out;
    put(out, 0x4500, 2);
    put(out, 20 + payload_bytes, 2);
    put(out, 0x4000, 4);  // do not fragment
    put(out, kHopLimit, 1);
    put(out, IPPROTO_UDP, 1);
    put(out, checksum, 2);
    put_tail(out, envelope.source, 4);
    put_tail(out, envelope.destination, 4);
    return out;
  };
  const std::string draft = with_checksum(0);
  uint32_t sum = 0;
  for (size_t i = 0; i < draft.size(); i += 2)
    sum += static_cast<uint8_t>(draft[i]) << 8 | static_cast<uint8_t>(draft[i + 1]);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return with_checksum(static_cast<uint16_t>(~sum));
}

std::string ipv6_header(const Envelope& envelope, size_t payload_bytes) {
  std::string out;
  put(out, 0x6000'0000, 4);
  put(out, payload_bytes, 2);
  put(out, IPPROTO_UDP, 1);
  put(out, kHopLimit, 1);
  put_tail(out, envelope.source, 16);
  put_tail(out, envelope.destination, 16);
  return out;
}

// A file as libpcap writes it, with the packet if there is one. The caller chooses where the bytes go.
std::string dump(const pcap_pkthdr* header, const std::string& frame) {
  const std::unique_ptr<pcap_t, decltype(&pcap_close)> pcap(pcap_open_dead(DLT_EN10MB, UINT16_MAX),
                                                            pcap_close);
  char* bytes = nullptr;
  size_t size = 0;
  FILE* memory = pcap ? ::open_memstream(&bytes, &size) : nullptr;
  pcap_dumper_t* dumper = memory ? pcap_dump_fopen(pcap.get(), memory) : nullptr;
  if (!dumper) throw std::bad_alloc();
  if (header)
    pcap_dump(reinterpret_cast<u_char*>(dumper), header, reinterpret_cast<const u_char*>(frame.data()));
  pcap_dump_close(dumper);
  const std::unique_ptr<char, decltype(&std::free)> owned(bytes, std::free);
  return {bytes, size};
}

}  // namespace

std::string pcap_file_header() { return dump(nullptr, {}); }

std::string pcap_packet(const Envelope& envelope, uint64_t unix_time_us) {
  std::string frame;
  for (const Gid* end : {&envelope.destination, &envelope.source}) {
    put(frame, 0x0200, 2);  // a made-up, locally administered MAC address
    put_tail(frame, *end, 4);
  }
  const bool ipv4 = envelope.source.is_ipv4() && envelope.destination.is_ipv4();
  const std::string datagram = udp_datagram(envelope.mad);
  put(frame, ipv4 ? 0x0800 : 0x86dd, 2);
  frame += (ipv4 ? ipv4_header : ipv6_header)(envelope, datagram.size()) + datagram;

  const auto size = static_cast<bpf_u_int32>(frame.size());
  const pcap_pkthdr header{
      {static_cast<time_t>(unix_time_us / 1'000'000), static_cast<suseconds_t>(unix_time_us % 1'000'000)},
      size,
      size};
  return dump(&header, frame).substr(sizeof(struct ::pcap_file_header));
}

}  // namespace madmux::ctl
