#pragma once

// What the data path needs of libibverbs.

#include <infiniband/verbs.h>

#include <array>
#include <memory>
#include <span>

#include "src/proxy/system.hpp"

namespace madmux::proxy {

constexpr size_t kSendQueueDepth = 64;
constexpr size_t kBatch = 32;  // datagrams or work completions in one call

struct DestroyVerbs {
  void operator()(ibv_pd* pd) const { ::ibv_dealloc_pd(pd); }
  void operator()(ibv_comp_channel* channel) const { ::ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* cq) const { ::ibv_destroy_cq(cq); }
  void operator()(ibv_mr* mr) const { ::ibv_dereg_mr(mr); }
};
template <typename Object>
using Owned = std::unique_ptr<Object, DestroyVerbs>;

inline Owned<ibv_mr> register_memory(ibv_pd* pd, std::span<uint8_t> bytes, unsigned access) {
  ibv_mr* mr =
      ::ibv_reg_mr_iova2(pd, bytes.data(), bytes.size(), reinterpret_cast<uintptr_t>(bytes.data()), access);
  if (!mr) raise_error(errno == EPERM ? ENOMEM : errno);  // EPERM is an RLIMIT_MEMLOCK of 0
  return Owned<ibv_mr>(mr);
}

inline ibv_sge segment_of(std::span<const uint8_t> bytes, const ibv_mr& mr) {
  return {reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()), mr.lkey};
}

// Registered buffers of one size, which no other process maps.
class Buffers {
 public:
  Buffers(ibv_pd* pd, size_t count, size_t size)
      : size_(size),
        memory_(count * size),
        mr_(register_memory(pd, memory_.bytes(), IBV_ACCESS_LOCAL_WRITE)) {}

  std::span<uint8_t> operator[](size_t index) const { return memory_.bytes().subspan(index * size_, size_); }
  const ibv_mr& mr() const { return *mr_; }

 private:
  size_t size_;
  Mapping memory_;
  Owned<ibv_mr> mr_;
};

void for_each_completion(ibv_cq* cq, auto take) {
  std::array<ibv_wc, kBatch> completions;
  for (int count = kBatch; count == kBatch;) {
    count = ::ibv_poll_cq(cq, kBatch, completions.data());
    if (count < 0) raise_error(EIO);
    for (const ibv_wc& completion : std::span(completions).first(count)) take(completion);
  }
}

// ECANCELED is a flush, which says that the QP has stopped and not why.
inline int errno_of(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS: return 0;
    case IBV_WC_WR_FLUSH_ERR: return ECANCELED;
    case IBV_WC_LOC_LEN_ERR: return EMSGSIZE;
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR: return ETIMEDOUT;
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_OP_ERR: return EREMOTEIO;
    default: return EIO;
  }
}

// Keeps the first error that says more than a flush does.
inline void note_error(int& kept, int error) {
  if (error != 0 && (kept == 0 || kept == ECANCELED)) kept = error;
}

}  // namespace madmux::proxy
