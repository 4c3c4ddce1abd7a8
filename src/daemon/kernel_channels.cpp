#include "src/daemon/kernel_channels.hpp"

#include "src/base/log.hpp"
#include "src/base/stored_names.hpp"

namespace madmux {
namespace {

constexpr size_t kChannelsMax = kernel::kKeptMax - 1;

std::string receipts_name() { return fmt::format("{}receipts", kKernelCmFdPrefix); }
std::string channel_name(size_t number) { return fmt::format("{}{}", kKernelCmFdPrefix, number); }

}  // namespace

Result<kernel::Remains> KernelChannels::take_over() {
  auto kept = keeper_.fetch();
  if (!kept) return tl::unexpected(kept.error());
  if (UniqueFd stored = kept->empty() ? fd_store_.inherited(receipts_name()) : UniqueFd{})
    kept->push_back(std::move(stored));
  for (size_t number = 0; number < kChannelsMax; ++number) {
    UniqueFd stored = kept->empty() ? UniqueFd{} : fd_store_.inherited(channel_name(number));
    if (!stored && name_.empty()) name_ = channel_name(number);
    if (!stored) continue;
    kept->push_back(std::move(stored));
    earlier_names_.push_back(channel_name(number));
  }
  if (kept->empty()) return {};
  auto receipts = kernel::Receipts::take_over(std::move(kept->front()));
  if (!receipts) return tl::unexpected(receipts.error());
  files_.receipts = std::make_shared<kernel::Receipts>(std::move(*receipts));
  kept->erase(kept->begin());
  // Only runs that were killed before they had adopted all IDs leave more than one.
  if (kept->size() >= kChannelsMax) {
    log_error("{} runs in a row were cut short, and the IDs that the last had adopted are lost",
              kept->size());
    kept->pop_back();
    if (!earlier_names_.empty()) {
      name_ = earlier_names_.back();
      earlier_names_.pop_back();
      fd_store_.forget(name_);
      fd_store_.flush();
    }
  }
  kernel::Remains remains{!kept->empty(), files_.receipts->done()};
  if (const auto* slot = files_.receipts->last_event()) remains.event = kernel::event_of(*slot);
  if (!kept->empty()) files_.earlier = std::make_shared<const std::vector<UniqueFd>>(std::move(*kept));
  return remains;
}

void KernelChannels::forget_remains() {
  if (files_.receipts) files_.receipts->forget_all();
}

Result<KernelFiles> KernelChannels::open() {
  auto channel = kernel::EventChannel::open();
  if (!channel) return tl::unexpected(channel.error());
  auto netlink = kernel::RdmaNetlink::open();
  if (!netlink) return tl::unexpected(netlink.error());
  if (!files_.receipts) {
    auto receipts = kernel::Receipts::create();
    if (!receipts) return tl::unexpected(receipts.error());
    files_.receipts = std::make_shared<kernel::Receipts>(std::move(*receipts));
  }
  files_.netlink = std::make_shared<kernel::RdmaNetlink>(std::move(*netlink));
  files_.channel = std::make_shared<const kernel::EventChannel>(std::move(*channel));
  (void)keep();  // keep_again() tells of a failure
  return files_;
}

Result<> KernelChannels::keep() {
  if (fd_store_.is_active()) {
    fd_store_.keep(receipts_name(), files_.receipts->fd());
    fd_store_.keep(name_, files_.channel->fd());
    fd_store_.flush();
    return {};
  }
  std::vector descriptors{files_.receipts->fd()};
  if (files_.earlier)
    std::ranges::transform(*files_.earlier, std::back_inserter(descriptors), &UniqueFd::get);
  descriptors.push_back(files_.channel->fd());
  return keeper_.keep(descriptors);
}

Result<> KernelChannels::keep_again() {
  return !is_open() || fd_store_.is_active() || keeper_.is_in_reach() ? Result<>{} : keep();
}

void KernelChannels::close_earlier() {
  files_.earlier.reset();
  for (const std::string& name : std::exchange(earlier_names_, {})) fd_store_.forget(name);
  fd_store_.is_active() ? keeper_.dismiss() : void(keep());
}

void KernelChannels::let_go() {
  keeper_.dismiss();
  for (const std::string& name : std::exchange(earlier_names_, {})) fd_store_.forget(name);
  if (is_open()) fd_store_.forget(name_);
  if (files_.receipts) fd_store_.forget(receipts_name());
  files_ = {};
}

}  // namespace madmux
