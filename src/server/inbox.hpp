#pragma once

#include <list>
#include <map>

#include "proto/mad.hpp"
#include "src/core/common/types.hpp"

namespace madmux {

// MADs that wait for one guest. They leave in order of arrival, except that one origin's backlog lets
// other origins pass; and no origin gets more than half of the room that is left.
class Inbox {
 public:
  // `sender` is the local client that sent it, if any. Otherwise the origin is the source GID.
  bool push(const Envelope& envelope, ClientId sender, size_t capacity);
  const Envelope& front() const { return (serves_backlog() ? backlog_ : prompt_).front().envelope; }
  void pop();
  size_t size() const { return prompt_.size() + backlog_.size(); }
  bool empty() const { return size() == 0; }

 private:
  struct Share {
    size_t queued = 0;
    size_t in_backlog = 0;
  };
  using Shares = std::map<std::pair<ClientId, Gid>, Share>;
  struct Item {
    Envelope envelope;
    Shares::iterator share;
  };

  bool serves_backlog() const;

  std::list<Item> prompt_, backlog_;
  Shares shares_;
  unsigned pops_ = 0;
};

}  // namespace madmux
