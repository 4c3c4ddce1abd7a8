#include "tools/sim/capture.hpp"

#include <charconv>
#include <sstream>

#include "src/base/result.hpp"

namespace madmux::sim {
namespace {

constexpr size_t kUmadHeaderSize = 64, kUmadGidOffset = 36;

std::vector<uint8_t> bytes_of(const std::string& hex, size_t size) {
  auto bytes = parse_hex(hex);
  if (!bytes || bytes->size() != size)
    throw std::invalid_argument(fmt::format("expected {} bytes in hex", size));
  return *bytes;
}

Gid gid_of(const std::string& text) {
  if (const auto gid = Gid::parse(text)) return *gid;
  throw std::invalid_argument("expected a GID, not " + text);
}

Mad mad_at(const uint8_t* bytes) {
  Mad mad;
  std::copy_n(bytes, kMadSize, mad.bytes.begin());
  return mad;
}

// Neither QEMU's frame nor a umad record names the destination, so each exchange takes it from its request.
class GuestCapture {
 public:
  std::optional<CapturedMessage> read(const std::string& side, const std::string& hex) {
    CapturedMessage message;
    Envelope& envelope = message.envelope;
    if (side == "qemu") {
      QemuFrameBytes bytes;
      std::copy_n(bytes_of(hex, kQemuFrameSize).begin(), kQemuFrameSize, bytes.begin());
      message.frame = std::make_shared<QemuFrameBytes>(bytes);
      const QemuFrame frame = QemuFrame::decode(bytes);
      guest_ = frame.guest_gid;
      if (frame.op != FrameOp::Mad) return std::nullopt;
      if (kind_of(frame.mad) == Kind::Req) peer_ = frame.mad.get(req::remote_gid);
      if (const auto ip = read_ip_header(frame.mad); ip && kind_of(frame.mad) == Kind::SidrReq)
        peer_ = ip->destination;
      envelope = {.source = guest_, .destination = peer_, .mad = frame.mad};
    } else {
      const auto bytes = bytes_of(hex, kUmadHeaderSize + kMadSize);
      peer_ = Gid::from_bytes(&bytes[kUmadGidOffset]);
      envelope = {.source = peer_, .destination = guest_, .mad = mad_at(&bytes[kUmadHeaderSize])};
    }
    if (const auto kind = kind_of(envelope.mad); kind && is_request(*kind)) ++requests_;
    message.exchange = std::to_string(requests_);
    return message;
  }

 private:
  Gid guest_, peer_;
  size_t requests_ = 0;
};

template <typename Map>
void substitute(Mad& mad, Field field, const Map& map) {
  const auto found = map.find(static_cast<typename Map::key_type>(mad.get(field)));
  if (found != map.end()) mad.set(field, found->second);
}

}  // namespace

std::optional<std::vector<uint8_t>> parse_hex(std::string_view text) {
  if (text.size() % 2 != 0) return std::nullopt;
  std::vector<uint8_t> bytes(text.size() / 2);
  for (size_t i = 0; i < bytes.size(); ++i) {
    const char* digits = &text[2 * i];
    if (std::from_chars(digits, digits + 2, bytes[i], 16).ptr != digits + 2) return std::nullopt;
  }
  return bytes;
}

bool is_repeat(Mad one, const Mad& other) {
  constexpr Field kUpperTid{header::tid.offset, 32};
  one.set(kUpperTid, other.get(kUpperTid));
  return one == other;
}

std::vector<CapturedMessage> read_text_capture(std::istream& file, const std::string& path) {
  std::vector<CapturedMessage> messages;
  constexpr size_t kWordsPerLineMax = 6, kLineBytesMax = 1 << 20;
  GuestCapture guest_capture;
  std::string text;
  for (size_t line = 1; std::getline(file, text); ++line) {
    text.resize(std::min(text.size(), kLineBytesMax));  // only a comment can be that long
    std::istringstream stream(text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0));
    std::vector<std::string> words;
    for (std::string word; words.size() <= kWordsPerLineMax && stream >> word;) words.push_back(word);
    if (words.empty() || words[0].starts_with('#')) continue;
    std::optional<CapturedMessage> message;
    try {
      if (words.size() == 4 && (words[1] == "qemu" || words[1] == "umad")) {
        message = guest_capture.read(words[1], words[3]);
      } else if (words.size() == 6) {
        const Mad mad = mad_at(bytes_of(words[5], kMadSize).data());
        message = {.exchange = words[0], .envelope = {gid_of(words[3]), gid_of(words[4]), {}, mad}};
      } else {
        throw std::invalid_argument(
            "not a line of a capture, and the file is no pcap or pcapng; see madmux-sim(1)");
      }
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("{}:{}: {}", path, line, error.what()));
    }
    if (!message) continue;
    message->line = line;
    message->seconds = std::strtod(words[words.size() == 4 ? 0 : 1].c_str(), nullptr);
    messages.push_back(*message);
  }
  return messages;
}

Mad ReplayedEnd::outgoing(Mad captured) const {
  const auto kind = kind_of(captured);
  if (!kind || is_request(*kind)) return captured;
  substitute(captured, *kind == Kind::SidrRep ? header::local_id : header::remote_id, ids_);
  substitute(captured, header::tid, tids_);
  if (*kind == Kind::Dreq) substitute(captured, dreq::remote_qpn, qpns_);
  return captured;
}

std::string ReplayedEnd::incoming(const Mad& captured, const Mad& actual) {
  const auto kind = kind_of(captured);
  Mad expected = captured;
  tids_[captured.get(header::tid)] = actual.get(header::tid);
  expected.set(header::tid, actual.get(header::tid));
  // The ID in a SIDR_REP is the recipient's own, and 0 stands for a sender that has none.
  if (const uint32_t id = captured.get32(header::local_id); id != 0 && kind != Kind::SidrRep)
    expected.set(header::local_id, ids_.try_emplace(id, actual.get32(header::local_id)).first->second);
  if (kind == Kind::Req) qpns_[captured.get32(req::qpn)] = actual.get32(req::qpn);
  if (kind == Kind::Rep) qpns_[captured.get32(rep::qpn)] = actual.get32(rep::qpn);

  const auto [wanted, got] =
      std::mismatch(expected.bytes.begin(), expected.bytes.end(), actual.bytes.begin());
  if (wanted == expected.bytes.end()) return {};
  return fmt::format("byte {} is {:#04x}, and {:#04x} was expected", wanted - expected.bytes.begin(), *got,
                     *wanted);
}

}  // namespace madmux::sim
