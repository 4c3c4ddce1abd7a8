#pragma once

#include <map>
#include <memory>

#include "src/base/result.hpp"

struct nl_sock;
struct nl_msg;

namespace madmux::kernel {

// Asks the kernel about RDMA devices and their QPs, as `rdma` does.
class RdmaNetlink {
 public:
  struct QpOwner {
    enum class Kind { NoSuchQp, NotOnThisPort, NoSuchPort, Process, Unknown };  // the last is also the kernel
    Kind kind = Kind::Unknown;
    pid_t pid = 0;
  };

  static Result<RdmaNetlink> open();

  Result<std::map<std::string, uint32_t>> device_indexes();
  QpOwner owner_of(uint32_t device_index, uint32_t port, uint32_t qp_number);

 private:
  std::shared_ptr<nl_sock> socket_;
};

}  // namespace madmux::kernel
