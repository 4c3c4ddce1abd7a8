// A server in the shape of SMB's. A connection's first message is answered by the root listener, and only its
// second names the user and the session. Each session has a process of that user, which gets all its
// connections.
//   lab-smb serve PORT WORKER...                   runs WORKER with the socket for its connections as stdin
//   lab-smb connect PORT UID SESSION ADDRESS...    prints each connection's answer, and stays until stdin
//   ends

#include <grp.h>

#include <iostream>
#include <map>
#include <sstream>

#include "tests/lab/sockets/plain.hpp"

namespace madmux::lab {
namespace {

UniqueFd start_worker(uid_t user, char** command) {
  LocalPair pipe;
  const pid_t child = ::fork();
  require(child >= 0, "fork");
  if (child > 0) return std::move(pipe.near);
  require(::dup2(pipe.far.get(), STDIN_FILENO) == 0, "dup2");
  require(::setgroups(0, nullptr) == 0 && ::setgid(user) == 0 && ::setuid(user) == 0, "cannot change user");
  ::execvp(command[0], command);
  ::_exit(127);
}

[[noreturn]] void serve(int port, char** worker) {
  const Socket listener = Socket::listen(address_of("::", port).any);
  std::cout << "listening" << std::endl;
  std::map<std::pair<uid_t, std::string>, UniqueFd> sessions;
  for (;;) {
    const Socket connection = listener.next();
    connection.accept();
    if (receive_text(connection.get()) != "negotiate") continue;
    send_text(connection.get(), "negotiated");

    std::pair<uid_t, std::string> session;
    std::istringstream setup(receive_text(connection.get(), MSG_PEEK));
    if (!(setup >> session.first >> session.second) || session.first == 0) continue;
    UniqueFd& pipe = sessions[session];
    if (!pipe) pipe = start_worker(session.first, worker);
    pass_socket(pipe.get(), connection.get());
  }
}

void connect(int port, const std::string& setup, std::span<char*> hosts) {
  std::vector<std::unique_ptr<Plain>> connections;
  for (const char* host : hosts) {
    Plain& connection = *connections.emplace_back(std::make_unique<Plain>(address_of(host, port)));
    require(connection.connect(), "rdma_connect");
    connection.send("negotiate");
    require(text_of(connection.receive()) == "negotiated", "negotiate");
    connection.send(setup);
    std::cout << text_of(connection.receive()) << " from " << connection.id()->verbs->device->name
              << std::endl;
  }
  for (std::string line; std::getline(std::cin, line);) {
    for (const auto& connection : connections) {
      connection->send(line);
      std::cout << text_of(connection->receive()) << std::endl;
    }
  }
}

}  // namespace
}  // namespace madmux::lab

int main(int argc, char** argv) {
  const std::string mode = argc > 3 ? argv[1] : "";
  if (mode == "serve") madmux::lab::serve(std::stoi(argv[2]), argv + 3);
  if (mode != "connect" || argc < 6) return 2;
  madmux::lab::connect(std::stoi(argv[2]), std::string(argv[3]) + " " + argv[4], {argv + 5, argv + argc});
}
