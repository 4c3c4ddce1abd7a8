// An echo server that keeps its listener and connections in systemd's descriptor store.
//   lab-stored-echo ADDRESS PORT

#include <poll.h>
#include <systemd/sd-daemon.h>

#include <algorithm>
#include <vector>

#include "tests/lab/sockets/common.hpp"

int main(int argc, char** argv) {
  using namespace madmux;
  if (argc != 3) return 2;
  std::vector<pollfd> sockets;
  const auto store = [&](int fd) {
    lab::require(::sd_pid_notify_with_fds(0, 0, "FDSTORE=1", &fd, 1) > 0, "cannot store a descriptor");
    sockets.push_back({fd, POLLIN, 0});
  };
  for (int i = 0, count = ::sd_listen_fds(0); i < count; ++i)
    sockets.push_back({SD_LISTEN_FDS_START + i, POLLIN, 0});
  if (sockets.empty()) store(Socket::listen(lab::address_of(argv[1], std::stoi(argv[2])).any).release());
  ::sd_notify(0, "READY=1");

  while (::poll(sockets.data(), sockets.size(), -1) > 0) {
    const auto ready = std::ranges::find_if(sockets, &pollfd::revents);
    Socket socket(ready->fd);
    if (socket.query().listener) {
      Socket request = socket.next();
      request.accept();
      store(request.release());
    } else if (const std::string text = lab::receive_text(socket.get()); !text.empty()) {
      lab::send_text(socket.get(), text);
    } else {
      sockets.erase(ready);  // systemd drops its copy, since the socket has hung up
      continue;
    }
    socket.release();
  }
  return 1;
}
