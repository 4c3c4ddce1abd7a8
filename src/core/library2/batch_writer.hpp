#pragma once

#include <utility>

#include "proto/library2.hpp"
#include "src/core/common/types.hpp"

namespace madmux::library2 {

struct Batch {
  Bytes datagram{};
  ClientId hand_off = kNoClient;  // whose descriptor has to go along
};

// Gathers the daemon's records for one context into datagrams.
class BatchWriter {
 public:
  // The records of one call go into one datagram. Null ones are left out.
  template <typename... Body>
  void add(const Body*... bodies) {
    constexpr size_t kLongest = ((sizeof(RecordHeader) + sizeof(Body)) + ...);
    if (batches_.empty() || batches_.back().hand_off != kNoClient ||
        batches_.back().datagram.size() + kLongest > kDatagramBytesMax) {
      begin();
    }
    ((bodies ? append_record(batches_.back().datagram, *bodies) : void()), ...);
  }
  void attach(ClientId hand_off) { batches_.back().hand_off = hand_off; }  // to the last record
  void mark_answered(uint64_t sequence) { answered_ = sequence; }

  std::vector<Batch> finish(uint32_t sure_creates) {
    // Calls that went well quietly have to be confirmed before they fill the client's window.
    if (batches_.empty() && answered_ - confirmed_ >= kCallWindow / 2) begin();
    sure_creates_ = sure_creates;
    seal();
    return std::exchange(batches_, {});
  }

 private:
  void begin() {
    seal();
    batches_.push_back({Bytes(sizeof(Header))});
  }
  void seal() {
    if (batches_.empty()) return;
    const Header header{.sequence = confirmed_ = answered_, .sure_creates = sure_creates_};
    std::memcpy(batches_.back().datagram.data(), &header, sizeof header);
  }

  std::vector<Batch> batches_;
  uint64_t answered_ = 0, confirmed_ = 0;
  uint32_t sure_creates_ = 0;
};

}  // namespace madmux::library2
