#include "src/daemon/kernel_channels.hpp"

#include "src/base/stored_names.hpp"

namespace madmux {

// Only runs that were killed before they had adopted all IDs leave more than one channel.
Result<kernel::PreviousRun> KernelChannels::take_over() {
  const std::string receipts_name(kReceiptsFdName);
  UniqueFd stored = fd_store_.inherited(receipts_name);
  const std::vector<std::string> names = fd_store_.inherited_names(kKernelCmFdPrefix);
  for (uint64_t number = 0; name_.empty() || std::ranges::count(names, name_) > 0; ++number)
    name_ = kernel_channel_fd_name(number);
  if (!stored) return {};
  auto receipts = kernel::Receipts::take_over(std::move(stored));
  if (!receipts) return tl::unexpected(receipts.error());
  files_.receipts = std::make_shared<kernel::Receipts>(std::move(*receipts));
  fd_store_.hold(receipts_name, files_.receipts->fd());
  std::vector<UniqueFd> earlier;
  for (const std::string& name : earlier_names_ = names)
    fd_store_.hold(name, earlier.emplace_back(fd_store_.inherited(name)).get());
  kernel::PreviousRun remains{
      !earlier.empty(), files_.receipts->done(), {}, files_.receipts->omits_destroys()};
  if (const auto* slot = files_.receipts->last_event()) remains.event = kernel::event_of(*slot);
  if (!earlier.empty()) files_.earlier = std::make_shared<const std::vector<UniqueFd>>(std::move(earlier));
  return remains;
}

void KernelChannels::forget_remains() {
  if (files_.receipts) files_.receipts->forget_all();
}

Result<KernelFiles> KernelChannels::open() {
  auto channel = kernel::EventChannel::open();
  if (!channel) return tl::unexpected(channel.error());
  if (auto works = channel->check_receipts(); !works) return tl::unexpected(works.error());
  auto netlink = kernel::RdmaNetlink::open();
  if (!netlink) return tl::unexpected(netlink.error());
  if (!files_.receipts) {
    auto receipts = kernel::Receipts::create();
    if (!receipts) return tl::unexpected(receipts.error());
    files_.receipts = std::make_shared<kernel::Receipts>(std::move(*receipts));
  }
  files_.netlink = std::make_shared<kernel::RdmaNetlink>(std::move(*netlink));
  files_.channel = std::make_shared<const kernel::EventChannel>(std::move(*channel));
  fd_store_.hold(std::string(kReceiptsFdName), files_.receipts->fd());
  fd_store_.hold(name_, files_.channel->fd());
  fd_store_.flush();
  return files_;
}

void KernelChannels::close_earlier() {
  for (const std::string& name : std::exchange(earlier_names_, {})) fd_store_.forget(name);
  files_.earlier.reset();
}

void KernelChannels::let_go() {
  close_earlier();
  fd_store_.forget(name_);
  fd_store_.forget(std::string(kReceiptsFdName));
  files_ = {};
}

}  // namespace madmux
