// Owners for RDMA sockets and their regions. <madmux/socket.h> describes the calls; here a failure throws
// std::system_error, with an errno value for its code. For MSG_DONTWAIT, give get() to the C calls.
#ifndef MADMUX_SOCKET_HPP
#define MADMUX_SOCKET_HPP

#include <madmux/socket.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace madmux {
inline namespace v1 {

// Its codes compare equal to std::errc, and its messages name the remedy.
inline const std::error_category& socket_category() noexcept {
  static const struct : std::error_category {
    const char* name() const noexcept override { return "madmux socket"; }
    std::string message(int error) const override { return madmux_socket_strerror(error); }
    std::error_condition default_error_condition(int error) const noexcept override {
      return {error, std::generic_category()};
    }
  } category;
  return category;
}

template <typename Result>
Result socket_result(Result result) {
  if (result < 0) throw std::system_error(errno, socket_category());
  return result;
}

class Region {
 public:
  Region() = default;
  Region(int socket, size_t size) { socket_result(madmux_socket_register(socket, size, &region_, 0)); }
  Region(Region&& other) noexcept { std::swap(region_, other.region_); }
  Region& operator=(Region other) noexcept {
    std::swap(region_, other.region_);
    return *this;
  }
  ~Region() { madmux_region_free(&region_); }

  const madmux_region* get() const noexcept { return &region_; }
  uint8_t* data() const noexcept { return static_cast<uint8_t*>(region_.data); }
  size_t size() const noexcept { return region_.size; }
  int fd() const noexcept { return region_.fd; }

  // Also throws for a completion that has an error.
  madmux_completion wait() const {
    madmux_completion completion{};
    socket_result(madmux_region_wait(get(), &completion, 0));
    if (completion.error != 0) throw std::system_error(completion.error, socket_category());
    return completion;
  }

 private:
  madmux_region region_{nullptr, 0, -1};
};

// A proxy, a listener, a request or a connection.
class Socket {
 public:
  Socket() = default;
  explicit Socket(int fd) noexcept : fd_(fd) {}
  Socket(Socket&& other) noexcept : fd_(other.release()) {}
  Socket& operator=(Socket other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Socket() {
    if (fd_ >= 0) ::close(fd_);
  }

  static Socket proxy() { return Socket(socket_result(madmux_socket_proxy())); }
  static Socket listen(const sockaddr& address, const madmux_socket_options& options = {},
                       int proxy = MADMUX_OWN_PROXY) {
    return Socket(socket_result(madmux_socket_listen(proxy, &address, &options)));
  }
  static Socket connect(const sockaddr& destination, const madmux_socket_options& options = {},
                        int proxy = MADMUX_OWN_PROXY, std::string_view data = {},
                        madmux_private_data* answer = nullptr) {
    return Socket(socket_result(
        madmux_socket_connect(proxy, nullptr, &destination, &options, data.data(), data.size(), answer)));
  }

  int get() const noexcept { return fd_; }
  int release() noexcept { return std::exchange(fd_, -1); }

  Socket next(madmux_private_data* data = nullptr) const { return Socket(call(madmux_socket_next, data)); }
  void accept(std::string_view data = {}) const { call(madmux_socket_accept, data.data(), data.size()); }
  void reject(std::string_view data = {}) const { call(madmux_socket_reject, data.data(), data.size()); }
  madmux_socket_info query() const {
    madmux_socket_info info{};
    call(madmux_socket_query, &info);
    return info;
  }
  int error() const { return call(madmux_socket_error); }

  void send(const void* data, size_t length, const madmux_message& details = {}) const {
    socket_result(madmux_socket_send(fd_, data, length, &details, 0));
  }
  size_t recv(void* data, size_t length, madmux_message* details = nullptr, int flags = 0) const {
    return static_cast<size_t>(socket_result(madmux_socket_recv(fd_, data, length, details, flags)));
  }

  void read(const Region& region, const madmux_transfer& transfer) const {
    call(madmux_socket_read, region.get(), &transfer, 0);
  }
  void write(const Region& region, const madmux_transfer& transfer) const {
    call(madmux_socket_write, region.get(), &transfer, 0);
  }
  void offer(const Region& region, uint64_t offset, uint32_t length, unsigned access,
             uint64_t tag = 0) const {
    call(madmux_socket_offer, region.get(), offset, length, access, tag, 0);
  }
  void withdraw(const Region& region, uint32_t key, uint64_t tag = 0) const {
    call(madmux_socket_withdraw, region.get(), key, tag, 0);
  }

 private:
  template <typename Function, typename... Arguments>
  int call(Function function, Arguments... arguments) const {
    return socket_result(function(fd_, arguments...));
  }

  int fd_ = -1;
};

}  // namespace v1
}  // namespace madmux

#endif  // MADMUX_SOCKET_HPP
