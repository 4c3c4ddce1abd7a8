#pragma once

// A listener at $ADDRESS, and peers on plain verbs in the same process. Run it as an ordinary user.

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <functional>
#include <future>

#include "tests/lab/sockets/plain.hpp"

namespace madmux::lab {

inline madmux_socket_address lab_address(int port = 0) {
  const char* host = std::getenv("ADDRESS");
  return address_of(host ? host : "$ADDRESS", port);
}

inline bool is_readable(int fd, int timeout_ms = 0) {
  pollfd watched{fd, POLLIN, 0};
  return ::poll(&watched, 1, timeout_ms) == 1;
}
inline bool becomes_readable(int fd) { return is_readable(fd, 100'000); }

inline void await_end(const Socket& socket) {
  pollfd watched{socket.get(), 0, 0};
  require(::poll(&watched, 1, 100'000) == 1, "the socket does not end");
}

// The errno value with which `work` fails, or 0.
inline int failure_of(const std::function<void()>& work) {
  try {
    work();
    return 0;
  } catch (const std::system_error& failure) {
    return failure.code().value();
  }
}

inline pid_t in_child(const std::function<void()>& work) {
  const pid_t child = ::fork();
  require(child >= 0, "fork");
  if (child == 0) ::_exit(failure_of(work) != 0);
  return child;
}

inline int status_of(pid_t child) {
  int status = -1;
  ::waitpid(child, &status, 0);
  return status;
}

inline UniqueFd watch_process(pid_t pid) {
  return UniqueFd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
}

inline void fill(std::span<uint8_t> bytes, unsigned seed) {
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>((i + seed) % 251);
}

struct Link {
  std::unique_ptr<Plain> peer;
  Socket socket;

  // Whether a message gets there and back.
  bool echoes() const {
    peer->send("ping");
    send_text(socket.get(), receive_text(socket.get()));
    return text_of(peer->receive()) == "ping";
  }
};

class Sockets : public testing::Test {
 protected:
  static constexpr size_t kMemoryBytes = 256 * 1024;

  // The cases share a proxy, so that whatever one of them leaves there shows in the next.
  void SetUp() override {
    static const Socket shared = Socket::proxy();
    proxy = Socket(::dup(shared.get()));
    listen({});
  }

  void use_own_proxy() {
    proxy = Socket::proxy();
    listen({});
  }

  void listen(const madmux_socket_options& options) {
    listener = Socket::listen(lab_address().any, options, proxy.get());
    address = listener.query().local;
  }

  // `answer` takes the request, and gives the connection if it accepts.
  Link connect(const std::function<Socket()>& answer, std::string_view data = {}, bool succeeds = true) {
    Link link{std::make_unique<Plain>(address, kMemoryBytes), {}};
    auto connected = std::async(std::launch::async, [&] { return link.peer->connect(data); });
    link.socket = answer();
    EXPECT_EQ(connected.get(), succeeds);
    return link;
  }

  Link connect() {
    return connect([this] {
      Socket request = listener.next();
      request.accept();
      return request;
    });
  }

  Socket proxy, listener;
  madmux_socket_address address{};
};

}  // namespace madmux::lab
