#include "src/kernel_cm/receipts.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>

#include "src/base/event_loop.hpp"

namespace madmux::kernel {
namespace {

constexpr uint32_t kLayoutVersion = 2;
constexpr uint32_t kLayoutWithoutDestroys = 1;  // which is the same otherwise
constexpr uint32_t kNoEvent = UINT32_MAX;
constexpr uint8_t kNoReceipt = 1;  // in a field that the kernel sets to zero

// A kill must not find a new serial beside the last one's outcome.
void keep_order() { std::atomic_signal_fence(std::memory_order_seq_cst); }

}  // namespace

// The next run may be of a later release, so change kLayoutVersion with it, and go on reading this one.
struct Receipts::Layout {
  uint32_t version;
  uint32_t program_count;
  uint32_t kept_seconds;
  EventSlot event;
  std::array<Slot, kSlots> slots;
  std::array<ProcessId, kProgramsMax> programs;
};

void Receipts::Unmap::operator()(Layout* layout) const { ::munmap(layout, sizeof(Layout)); }

Result<Receipts> Receipts::create() {
  UniqueFd file(::memfd_create("madmux-receipts", MFD_CLOEXEC));
  if (!file || ::ftruncate(file.get(), sizeof(Layout)) != 0 ||
      ::pwrite(file.get(), &kLayoutVersion, sizeof kLayoutVersion, 0) < 0)
    return fail("cannot make shared memory: {}; check the limits on memory and files", errno_text());
  return take_over(std::move(file));
}

Result<Receipts> Receipts::take_over(UniqueFd file) {
  struct stat status {};
  if (::fstat(file.get(), &status) != 0 || status.st_size != sizeof(Layout))
    return fail("the last run's shared memory has another size; it was of a newer madmuxd");
  void* address = ::mmap(nullptr, sizeof(Layout), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED)
    return fail("cannot map shared memory: {}; raise the limit on memory", errno_text());
  Receipts receipts;
  receipts.file_ = std::move(file);
  receipts.memory_.reset(static_cast<Layout*>(address));
  if (receipts.memory_->version == kLayoutVersion || receipts.omits_destroys()) return receipts;
  return fail("the last run's shared memory has another layout; it was of a newer madmuxd");
}

rdma_ucm_event_resp& Receipts::expect_event() {
  EventSlot& slot = memory_->event;
  slot.event.event = kNoEvent;
  keep_order();
  // From the clock, so that it also rises past those of a run whose memory was lost.
  slot.serial = std::max<uint64_t>(slot.serial + 1, monotonic_now().time_since_epoch().count());
  return slot.event;
}

const Receipts::EventSlot* Receipts::last_event() const {
  const EventSlot& slot = memory_->event;
  return slot.serial != 0 && slot.event.event != kNoEvent ? &slot : nullptr;
}

rdma_ucm_query_addr_resp& Receipts::expect_receipt(size_t slot, uint64_t serial) {
  Slot& chosen = memory_->slots.at(slot);
  chosen.receipt.reserved = kNoReceipt;
  keep_order();
  chosen.serial = serial;
  return chosen.receipt;
}

std::vector<uint64_t> Receipts::done() const {
  std::vector<uint64_t> serials;
  for (const Slot& slot : memory_->slots) {
    if (slot.serial != 0 && slot.receipt.reserved != kNoReceipt) serials.push_back(slot.serial);
  }
  return serials;
}

bool Receipts::omits_destroys() const { return memory_->version == kLayoutWithoutDestroys; }

void Receipts::forget_all() {
  expect_event();
  for (Slot& slot : memory_->slots) slot.serial = 0;
  memory_->version = kLayoutVersion;
}

void Receipts::set_programs(std::span<const ProcessId> programs, std::chrono::seconds at_least) {
  const size_t count = std::min(programs.size(), kProgramsMax);
  std::copy_n(programs.begin(), count, memory_->programs.begin());
  memory_->program_count = static_cast<uint32_t>(count);
  memory_->kept_seconds = static_cast<uint32_t>(at_least.count());
}

std::span<const ProcessId> Receipts::programs() const {
  return std::span(memory_->programs).first(std::min<size_t>(memory_->program_count, kProgramsMax));
}

std::chrono::seconds Receipts::kept_at_least() const { return std::chrono::seconds(memory_->kept_seconds); }

}  // namespace madmux::kernel
