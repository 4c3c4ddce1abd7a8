#pragma once

#include <utility>

#include "proto/library.hpp"

namespace madmux::library {

// Gathers the daemon's records for one context into datagrams.
class BatchWriter {
 public:
  // The records of one call go into one datagram. Null ones are left out.
  template <typename... Body>
  void add(const Body*... bodies) {
    constexpr size_t kLongest = ((sizeof(RecordHeader) + sizeof(Body)) + ...);
    if (batches_.empty() || batches_.back().size() + kLongest > kDatagramBytesMax) {
      begin();
    }
    ((bodies ? append_record(batches_.back(), *bodies) : void()), ...);
  }
  void mark_answered(uint64_t sequence) { answered_ = sequence; }

  std::vector<Bytes> finish(uint32_t sure_creates) {
    // Calls that went well quietly are confirmed now and then, so that the client can forget them.
    if (batches_.empty() && answered_ - confirmed_ >= kCallsPerDatagramMax / 2) begin();
    sure_creates_ = sure_creates;
    seal();
    return std::exchange(batches_, {});
  }

 private:
  void begin() {
    seal();
    batches_.emplace_back(sizeof(Header));
  }
  void seal() {
    if (batches_.empty()) return;
    const Header header{.sequence = confirmed_ = answered_, .sure_creates = sure_creates_};
    std::memcpy(batches_.back().data(), &header, sizeof header);
  }

  std::vector<Bytes> batches_;
  uint64_t answered_ = 0, confirmed_ = 0;
  uint32_t sure_creates_ = 0;
};

}  // namespace madmux::library
