#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <variant>

#include "client/private_fd.hpp"
#include "proto/library.hpp"

namespace madmux::client {

// One operation, ready to be sent.
struct Call {
  library::Op op{};
  madmux_id id = 0;  // that it acts on, if any
  library::Bytes record{};
  std::shared_ptr<PrivateFd> passed{};    // goes to the daemon with it
  std::shared_ptr<PrivateFd> hand_off{};  // an export's, for its answer

  template <typename Body>
  static Call of(const Body& body) {
    Call call{Body::kType};
    if constexpr (requires { body.id; }) call.id = body.id;
    library::append_record(call.record, body);
    return call;
  }
  template <typename Body>
  Body body() const {
    return value_of<Body>(std::span(record).subspan(sizeof(library::RecordHeader)));
  }
  // The daemon need not wake the caller just to say that it went well.
  void make_quiet() { record[offsetof(library::RecordHeader, flags)] = library::RecordHeader::kQuiet; }
};

using Attachment = std::variant<library::Details, library::Port, library::PortGid>;

struct Answer {
  int error = 0;
  madmux_id new_id = 0;
  uint64_t user_data = 0;
  std::shared_ptr<const Attachment> attachment{};
  std::shared_ptr<PrivateFd> descriptor{};

  template <typename Body>
  const Body* attached() const {
    return std::get_if<Body>(attachment.get());
  }
};

// The calls that have no answer yet, by their numbers.
class CallQueue {
 public:
  using Completion = std::function<void(const Call& call, Answer& answer)>;

  uint64_t add(Call call, Completion completion);  // gives its number
  uint64_t last() const { return first_ + entries_.size() - 1; }
  uint64_t last_sent() const { return sent_; }
  uint64_t unsent() const { return last() - sent_; }
  size_t size() const { return entries_.size(); }

  // The next calls to send. Gives how many went into `datagram`.
  size_t pack(library::Bytes& datagram) const;
  int next_descriptor() const;  // that has to go with them, or -1
  void mark_sent(size_t count);

  // False if the daemon cannot have got that call. A second answer is passed over.
  bool answer(uint64_t sequence, Answer answer);
  bool confirm(uint64_t sequence);  // those up to it that have no answer went well
  // One that has not been sent is answered with `error`, and never will be sent.
  void cancel(uint64_t sequence, int error);
  void fail_all(int error);

 private:
  struct Entry {
    Call call;
    Completion completion;
    bool is_answered = false;
  };
  void complete(Entry& entry, Answer answer);

  std::deque<Entry> entries_;
  uint64_t first_ = 1;
  uint64_t sent_ = 0;
};

}  // namespace madmux::client
