#pragma once

#include <madmux/madmux.h>
// Second, because Linux's headers yield to glibc's definition of the socket addresses.
#include <rdma/rdma_user_cm.h>

#include <memory>
#include <span>

#include "src/base/result.hpp"
#include "src/base/unique_fd.hpp"
#include "src/core/kernel/device.hpp"

namespace madmux::kernel {

// Memory that outlives the daemon, together with its event channels. The kernel writes an event here in the
// system call that consumes it, and a receipt in the one that carries out a command. A kill takes effect only
// between system calls, so the next run knows exactly what has happened.
class Receipts {
 public:
  static constexpr size_t kSlots = 1024, kProgramsMax = 16'384;

  struct alignas(512) EventSlot {  // within one page, so that it is written whole
    uint64_t serial;
    rdma_ucm_event_resp event;
  };
  struct alignas(512) Slot {
    uint64_t serial;
    rdma_ucm_query_addr_resp receipt;
  };

  static Result<Receipts> create();
  static Result<Receipts> take_over(UniqueFd file);
  int fd() const { return file_.get(); }

  rdma_ucm_event_resp& expect_event();
  const EventSlot* last_event() const;  // null unless one has come since
  rdma_ucm_query_addr_resp& expect_receipt(size_t slot, uint64_t serial);
  std::vector<uint64_t> done() const;
  bool omits_destroys() const;
  void forget_all();

  // Those for whose sake the channels are kept while the daemon is away, and how long at least.
  void set_programs(std::span<const ProcessId> programs, std::chrono::seconds at_least);
  std::span<const ProcessId> programs() const;
  std::chrono::seconds kept_at_least() const;

 private:
  struct Layout;
  struct Unmap {
    void operator()(Layout* layout) const;
  };

  UniqueFd file_;
  std::unique_ptr<Layout, Unmap> memory_;
};

}  // namespace madmux::kernel
