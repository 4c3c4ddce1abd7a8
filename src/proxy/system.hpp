#pragma once

// The proxy's use of the system. A failure throws std::system_error, and costs the thread's one connection.

#include <poll.h>

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <system_error>

namespace madmux::proxy {

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

[[noreturn]] inline void raise_error(int error) { throw std::system_error(error, std::generic_category()); }
inline void check_status(int error) {
  if (error != 0) raise_error(error);
}
inline void check_errno(bool succeeded) {
  if (!succeeded) raise_error(errno != 0 ? errno : EIO);
}
template <typename Object>
Object* created(Object* object) {
  check_errno(object != nullptr);
  return object;
}

// Runs `work`, and gives 0 or the errno value with which it failed.
int error_of(auto work) {
  try {
    work();
    return 0;
  } catch (const std::system_error& failure) {
    return failure.code().value();
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  }
}

// False if the deadline has come first.
bool wait_for(std::span<pollfd> watched, Deadline deadline = {});

// Commands carry descriptors, so established connections fail if there is none free. Hence nothing lasting
// may take one of the highest numbers, which the kernel hands out last.
void check_may_keep(int fd);

class Mapping {
 public:
  explicit Mapping(size_t size, int fd = -1);  // without a file, private memory
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::span<uint8_t> bytes() const { return bytes_; }

 private:
  std::span<uint8_t> bytes_;
};

}  // namespace madmux::proxy
