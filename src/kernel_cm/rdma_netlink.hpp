#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "src/base/result.hpp"
#include "src/kernel_cm/resources.hpp"

struct nl_sock;
struct nl_msg;

namespace madmux::kernel {

// Asks the kernel about RDMA devices, their QPs and their CM IDs, as `rdma` does.
class RdmaNetlink {
 public:
  struct QpOwner {
    enum class Kind { Kernel, NoSuchQp, NotOnThisPort, NoSuchPort, Process, Unknown };
    Kind kind = Kind::Unknown;
    pid_t pid = 0;
  };

  static Result<RdmaNetlink> open();

  Result<std::map<std::string, uint32_t>> device_indexes();
  Result<std::vector<CmIdResource>> cm_ids(uint32_t device_index);
  Result<std::vector<QpResource>> qps(uint32_t device_index);
  QpOwner owner_of(uint32_t device_index, uint32_t port, uint32_t qp_number);  // any thread; may wait

 private:
  std::shared_ptr<nl_sock> socket_;
  std::shared_ptr<std::mutex> mutex_ = std::make_shared<std::mutex>();
};

}  // namespace madmux::kernel
