#pragma once

// Captures in any form: pcap, pcapng or text.

#include "tools/sim/capture.hpp"
#include "tools/sim/statement.hpp"

namespace madmux::sim {

using AddressMap = std::map<Gid, Gid>;
AddressMap parse_address_map(const Word& word);  // OLD=NEW,OLD=NEW

struct Recording {
  std::vector<CapturedMessage> messages{};
  std::string damage{};  // why the file could not be read to its end
};

// "-" is standard input. Throws std::invalid_argument if the file has nothing to give.
Recording read_recording(const std::string& path);

// Those of the named exchanges, or all. Addresses are mapped in paths and IP headers too.
std::vector<CapturedMessage> choose_messages(const std::vector<CapturedMessage>& all, const std::string& path,
                                             std::span<const Word> exchanges, const AddressMap& map);

// Those that a run's scripts name. Each is read once, since a pipe can be no more.
class Recordings {
 public:
  // Throws a Mistake unless the file is whole. Null if it is missing and `may_appear`.
  const std::vector<CapturedMessage>* read(const Word& path);

  bool may_appear = false;  // a script that is being checked has waited for some file

 private:
  std::map<std::string, std::vector<CapturedMessage>> files_;
};

}  // namespace madmux::sim
