#pragma once

#include <map>
#include <mutex>

#include "client/preload/event_channel.hpp"

namespace madmux::preload {

// The process's event channels. Like an open file in Linux, one lasts until every copy of its descriptor is
// closed and no call holds it. It has locks of its own, so that a call finds its channel ahead of a later
// close().
class EventChannels {
 public:
  using Held = std::shared_ptr<EventChannel>;

  // `release` gets each channel that has ended, to delete it.
  explicit EventChannels(std::function<void(EventChannel*)> release) : release_(std::move(release)) {}

  bool open_watch();   // with the Device's lock; false, with errno
  int add(int flags);  // the program's descriptor, or -1 with errno
  Held find(uint32_t serial);
  void closed(uint32_t serial);             // one copy of its descriptor was
  void sweep(bool also_inherited = false);  // any may have been

  int watch() const { return watch_.get(); }  // readable when it is time to sweep

  // Around fork(), with the Device's lock.
  void freeze() { lock_.lock(); }
  void thaw() { lock_.unlock(); }
  void thaw_in_child(const std::shared_ptr<ParentContext>& parent);

 private:
  Held extract(uint32_t serial);

  const std::function<void(EventChannel*)> release_;
  std::mutex
      sweeping_;     // Taken before the Device's lock, so that close() waits for a sweep that overtook it.
  std::mutex lock_;  // Taken after it.
  std::map<uint32_t, Held> channels_;
  uint32_t last_serial_ = 0;
  client::PrivateFd watch_;
};

}  // namespace madmux::preload
