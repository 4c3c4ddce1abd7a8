#pragma once

// iWARP carries 255 bytes of private data, which is more than libmadmux's structures hold. The rest travels
// beside them, between the preload and the kernel's CM.

#include <madmux/madmux.h>

#include <algorithm>
#include <span>

namespace madmux {

template <typename Public>
struct MoreData {
  uint8_t size = 0;
  uint8_t bytes[(UINT8_MAX - sizeof Public::private_data) | 7]{};  // so that it ends on a word
};

// The public part is valid by itself, with the data's first bytes.
template <typename Public>
struct WithAllData : Public {
  constexpr WithAllData() : Public{} {}
  WithAllData(const Public& held, const MoreData<Public>& rest = {}) : Public(held), more(rest) {}

  Public& held() { return *this; }
  const Public& held() const { return *this; }
  bool fits(uint8_t room) const {
    return this->private_data_len <= sizeof this->private_data &&
           this->private_data_len + more.size <= room &&
           (more.size == 0 || this->private_data_len == sizeof this->private_data);
  }

  void set_data(const uint8_t* data, uint8_t size) {
    this->private_data_len = std::min<uint8_t>(size, sizeof this->private_data);
    more.size = size - this->private_data_len;
    std::copy_n(data, this->private_data_len, this->private_data);
    std::copy_n(data + this->private_data_len, more.size, more.bytes);
  }
  // Gives the size. The lengths may come from a hand-off's giver, who chooses the importer's daemon.
  uint8_t copy_data(std::span<uint8_t, UINT8_MAX + 1> to) const {
    const size_t first = std::min<size_t>(this->private_data_len, sizeof this->private_data);
    const size_t rest = std::min<size_t>(more.size, UINT8_MAX - sizeof this->private_data);
    std::copy_n(more.bytes, rest, std::copy_n(this->private_data, first, to.begin()));
    return static_cast<uint8_t>(first + rest);
  }

  MoreData<Public> more{};
};

using ConnParams = WithAllData<madmux_conn_params>;
using RejectParams = WithAllData<madmux_reject_params>;
using MoreConnData = MoreData<madmux_conn_params>;

}  // namespace madmux
