#include "tools/sim/recording.hpp"

#include <pcap/pcap.h>

#include <sstream>

#include "src/base/result.hpp"
#include "tools/sim/packets.hpp"

namespace madmux::sim {
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

constexpr size_t kMessagesMax = 1'000'000, kTextBytesMax = 256 << 20;

// Numbers the exchanges, which may overlap, by following their comm IDs.
class Exchanges {
 public:
  size_t number_of(const Envelope& envelope) {
    const Mad& mad = envelope.mad;
    const auto kind = kind_of(mad);
    const bool sidr = kind == Kind::SidrReq || kind == Kind::SidrRep;
    const Key sender{envelope.source, envelope.destination, sidr, mad.get32(header::local_id)};
    if (kind && is_request(*kind)) {
      const auto known = ends_.find(sender);
      if (known == ends_.end() || !is_repeat(known->second.request, mad)) ends_[sender] = {++count_, mad};
      return ends_[sender].number;
    }
    const Key recipient{envelope.destination, envelope.source, sidr,
                        mad.get32(sidr ? header::local_id : header::remote_id)};
    auto known = ends_.find(recipient);
    if (known == ends_.end()) known = ends_.find(sender);
    const size_t number = known == ends_.end() ? ++count_ : known->second.number;
    if (!sidr && std::get<3>(sender) != 0) ends_[sender].number = number;
    return number;
  }

 private:
  using Key = std::tuple<Gid, Gid, bool, uint32_t>;  // an end, its peer, SIDR or not, and the end's ID
  struct Known {
    size_t number = 0;
    Mad request{};
  };

  std::map<Key, Known> ends_;
  size_t count_ = 0;
};

// A packet without a GRH takes its GIDs from the REQs between the same LIDs, or else gets fe80::LID.
class Lids {
 public:
  void note(const Packet& packet, size_t index) {
    const Envelope& envelope = packet.envelope;
    if (!envelope.source.is_zero() || packet.source_lid == 0) return;
    unnamed_.push_back({index, packet.source_lid, packet.destination_lid});
    if (kind_of(envelope.mad) != Kind::Req) return;
    gids_.emplace(packet.source_lid, envelope.mad.get(req::local_gid));
    gids_.emplace(packet.destination_lid, envelope.mad.get(req::remote_gid));
  }

  void name(std::vector<CapturedMessage>& messages) const {
    for (const Unnamed& one : unnamed_) {
      messages[one.index].envelope.source = gid_of(one.source);
      messages[one.index].envelope.destination = gid_of(one.destination);
    }
  }

 private:
  struct Unnamed {
    size_t index;
    uint16_t source, destination;
  };

  Gid gid_of(uint16_t lid) const {
    if (const auto known = gids_.find(lid); known != gids_.end()) return known->second;
    Gid gid{{0xfe, 0x80}};
    gid.bytes[14] = static_cast<uint8_t>(lid >> 8);
    gid.bytes[15] = static_cast<uint8_t>(lid);
    return gid;
  }

  std::map<uint16_t, Gid> gids_;
  std::vector<Unnamed> unnamed_;
};

// `tcpdump -i any` shows a packet once for each netdev that it crosses, such as a VLAN's and its parent.
bool is_same_packet(const Packet& packet, const Packet& last, double seconds_between) {
  return packet.psn == last.psn && seconds_between < 0.001 && packet.envelope.mad == last.envelope.mad &&
         packet.envelope.source == last.envelope.source &&
         packet.envelope.destination == last.envelope.destination;
}

Recording read_packets(pcap_t* pcap, const std::string& path) {
  const int link_type = pcap_datalink(pcap);
  if (!can_dissect(link_type)) {
    throw std::invalid_argument(
        fmt::format("{} holds frames of type '{}'; capture on Ethernet, on 'any', or InfiniBand as ERF", path,
                    pcap_datalink_val_to_description_or_dlt(link_type)));
  }
  const bool cooked = link_type == DLT_LINUX_SLL || link_type == DLT_LINUX_SLL2;
  Recording recording;
  std::vector<CapturedMessage>& messages = recording.messages;
  Lids lids;
  Packet last;
  timeval start{};
  size_t number = 0;
  while (recording.damage.empty()) {
    pcap_pkthdr* header = nullptr;
    const uint8_t* bytes = nullptr;
    const int result = pcap_next_ex(pcap, &header, &bytes);
    if (result == PCAP_ERROR_BREAK) break;
    if (result != 1) {
      recording.damage =
          fmt::format("{} is cut off or damaged after packet {} ({}); 'editcap -r' can keep the part before",
                      path, number, pcap_geterr(pcap));
      break;
    }
    if (++number == 1) start = header->ts;
    const double seconds = std::difftime(header->ts.tv_sec, start.tv_sec) +
                           static_cast<double>(header->ts.tv_usec - start.tv_usec) / 1e6;
    const Packet packet = dissect(link_type, {bytes, header->caplen});
    if (packet.is == Packet::Is::CutShort && header->caplen < header->len) {
      recording.damage = fmt::format(
          "{}: packet {} has only {} of its {} bytes; capture again with a snapshot length of 400 or more",
          path, number, header->caplen, header->len);
    } else if (packet.is == Packet::Is::Cm && messages.size() == kMessagesMax) {
      recording.damage =
          fmt::format("{} holds over {} CM messages; split it with 'editcap -c'", path, kMessagesMax);
    } else if (packet.is == Packet::Is::Cm) {
      if (cooked && !messages.empty() && is_same_packet(packet, last, seconds - messages.back().seconds))
        continue;
      lids.note(last = packet, messages.size());
      messages.push_back({.line = number, .seconds = seconds, .envelope = packet.envelope});
    }
  }
  if (messages.empty() && recording.damage.empty())
    recording.damage =
        fmt::format("{} holds no CM message among its {} packets; RoCE v2 is UDP port 4791", path, number);
  lids.name(messages);
  Exchanges exchanges;
  for (CapturedMessage& message : messages)
    message.exchange = std::to_string(exchanges.number_of(message.envelope));
  return recording;
}

Recording read_pcap(File file, const std::string& path) {
  std::array<char, PCAP_ERRBUF_SIZE> error{};
  const std::unique_ptr<pcap_t, decltype(&pcap_close)> pcap(pcap_fopen_offline(file.get(), error.data()),
                                                            pcap_close);
  if (!pcap)
    throw std::invalid_argument(
        fmt::format("{} is cut off or damaged in its header ({})", path, error.data()));
  std::ignore = file.release();  // libpcap closes it
  return read_packets(pcap.get(), path);
}

Recording read_text(const File& file, const std::string& path) {
  std::string text;
  std::array<char, 16384> buffer;
  while (const size_t got = std::fread(buffer.data(), 1, buffer.size(), file.get())) {
    const std::string_view part(buffer.data(), got);
    if (part.find('\0') != std::string_view::npos)
      throw std::invalid_argument(
          path + " is neither pcap, pcapng nor UTF-8 text; convert it with 'editcap -F pcap'");
    if ((text += part).size() > kTextBytesMax)
      throw std::invalid_argument(
          fmt::format("{} is over {} MiB of text; split it", path, kTextBytesMax >> 20));
  }
  std::istringstream lines(std::move(text));
  Recording recording{read_text_capture(lines, path)};
  if (recording.messages.empty()) recording.damage = path + " holds no MAD";
  return recording;
}

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); });
}

void map_addresses(Envelope& envelope, const AddressMap& map) {
  const auto mapped = [&](const Gid& gid) {
    const auto found = map.find(gid);
    return found == map.end() ? gid : found->second;
  };
  Mad& mad = envelope.mad;
  const auto map_fields = [&](std::initializer_list<GidField> fields) {
    for (const GidField field : fields) mad.set(field, mapped(mad.get(field)));
  };
  envelope.source = mapped(envelope.source);
  envelope.destination = mapped(envelope.destination);
  if (kind_of(mad) == Kind::Req)
    map_fields({req::local_gid, req::remote_gid, req::alternate_local_gid, req::alternate_remote_gid});
  if (kind_of(mad) == Kind::Lap) map_fields({lap::local_gid, lap::remote_gid});
  if (const auto ip = read_ip_header(mad); ip && (map.contains(ip->source) || map.contains(ip->destination)))
    write_ip_header(mad, {mapped(ip->source), mapped(ip->destination), ip->source_port});
}

}  // namespace

Recording read_recording(const std::string& path) {
  File file(path == "-" ? ::fdopen(::dup(STDIN_FILENO), "r") : std::fopen(path.c_str(), "re"), std::fclose);
  std::string magic(4, '\0');
  if (file) magic.resize(std::fread(magic.data(), 1, magic.size(), file.get()));
  if (!file || std::ferror(file.get()))
    throw std::invalid_argument(fmt::format("cannot read {}: {}", path, errno_text()));
  for (size_t i = magic.size(); i-- > 0;)
    std::ungetc(static_cast<uint8_t>(magic[i]), file.get());  // a pipe cannot seek

  if (starts_with_any(
          magic, {"\x1f\x8b", "\x28\xb5\x2f\xfd", "\xfd\x37zX", "BZh", "PK\x03\x04", "\x04\x22\x4d\x18"}))
    throw std::invalid_argument(path + " is compressed; unpack it first");
  const bool is_pcap =
      starts_with_any(magic, {"\xa1\xb2", "\xd4\xc3", "\x4d\x3c\xb2\xa1", "\x34\xcd\xb2\xa1", "\n\r\r\n"});
  Recording recording = is_pcap ? read_pcap(std::move(file), path) : read_text(file, path);
  if (recording.messages.empty()) throw std::invalid_argument(recording.damage);
  return recording;
}

const std::vector<CapturedMessage>* Recordings::read(const Word& path) {
  if (const auto known = files_.find(path.text); known != files_.end()) return &known->second;
  if (path.unknown || (may_appear && ::access(path.text.c_str(), F_OK) != 0)) return nullptr;
  try {
    Recording recording = read_recording(path.text);
    if (!recording.damage.empty()) throw std::invalid_argument(recording.damage);
    return &(files_[path.text] = std::move(recording.messages));
  } catch (const std::invalid_argument& error) {
    throw Mistake(path.place, error.what());
  }
}

AddressMap parse_address_map(const Word& word) {
  AddressMap map;
  for (const Word& pair : parse_list(word)) {
    const size_t equals = pair.text.find('=');
    if (equals == std::string::npos) reject(pair, "a pair of addresses, OLD=NEW");
    map[parse_gid(pair.part(0, equals))] = parse_gid(pair.part(equals + 1));
  }
  return map;
}

std::vector<CapturedMessage> choose_messages(const std::vector<CapturedMessage>& all, const std::string& path,
                                             std::span<const Word> exchanges, const AddressMap& map) {
  std::map<std::string_view, bool> is_found;
  for (const Word& name : exchanges) is_found[name.text] = false;
  std::vector<CapturedMessage> chosen;
  for (const CapturedMessage& message : all) {
    const auto wanted = is_found.find(message.exchange);
    if (wanted != is_found.end()) wanted->second = true;
    if (exchanges.empty() || wanted != is_found.end())
      map_addresses(chosen.emplace_back(message).envelope, map);
  }
  for (const Word& name : exchanges) {
    if (!is_found.at(name.text))
      throw Mistake(name.place, fmt::format("{} has no exchange '{}'; --decode shows them", path, name.text));
  }
  return chosen;
}

}  // namespace madmux::sim
