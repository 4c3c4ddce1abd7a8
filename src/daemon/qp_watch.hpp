#pragma once

#include "src/server/worker.hpp"

namespace madmux {

// A connection that is handed off leaves its QP behind, and no event tells of that QP's end. This ends the
// connection once the giver's process has ended and the device has no such QP. Both are needed: the number
// may be that of another process's QP, or of none at all.
class QpWatch {
 public:
  QpWatch(Worker& worker, Mailbox& main) : worker_(worker), core_(worker.tables().core), main_(main) {}

  void tick();  // on the main thread

 private:
  struct Qp {
    cm::Id id = 0;
    ProcessId giver{};
    std::string device{};  // empty if it is simulated
    uint32_t port = 0, number = 0;
  };

  std::vector<Qp> next_qps();
  static std::vector<cm::Id> find_lost(const std::vector<Qp>& qps);
  const cm::Endpoint* find_open(cm::Id id) const;

  Worker& worker_;
  Core& core_;  // this and the next only on the worker thread
  cm::Id last_seen_ = 0;
  Mailbox& main_;
};

}  // namespace madmux
