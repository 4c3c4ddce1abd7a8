#pragma once

#include "tests/faults/world.hpp"
#include "tests/support/speaker.hpp"

namespace madmux::faults {

class Host;

// A program's ends of its sockets. As the library does, it lets quiet calls gather, and sends each call once.
class Batcher {
 public:
  Batcher(World& world, Host& host, ClientId context) : world_(world), host_(host), context_(context) {}

  test::Reply call(const test::Call& call);
  template <typename Body>
  void call_quietly(const Body& body) {
    unsent_.emplace_back(body, library::RecordHeader::kQuiet);
  }
  madmux_id next_id();

  void add_event_channel(ClientId channel) { event_channels_[channel]; }
  void remove_event_channel(ClientId channel) { event_channels_.erase(channel); }
  std::optional<madmux_event> take_event();  // from any of the sockets

 private:
  void read_sockets();
  bool take(const test::HeardEvent& heard);

  World& world_;
  Host& host_;
  const ClientId context_;
  test::Speaker own_;
  std::map<ClientId, test::Speaker> event_channels_;
  std::vector<test::Call> unsent_;
  std::vector<uint64_t> being_taken_;  // events that a new run sends again, though the program has got them
  uint64_t answered_ = 0;
  std::optional<std::pair<int, madmux_id>> last_outcome_;  // unless that call only read
};

}  // namespace madmux::faults
