// Makes good and bad librdmacm calls, and prints their results and events. What it prints must not depend on
// whether Linux's CM or madmux serves it.
//
//   lab-differential alone|habits|silent|subnet|services|[native-]server|[native-]client OWN-IP OWN-IP6
//   PEER-IP PEER-IP6

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "cases.hpp"

namespace differential {
namespace {

constexpr int kMeetingPort = 7299;
int meeting = -1;

void require(bool succeeded, const char* what) {
  if (succeeded) return;
  perror(what);
  exit(1);
}

void open_meeting(bool server) {
  const int on = 1;
  Address address(server ? hosts.own : hosts.peer, kMeetingPort);
  meeting = socket(AF_INET, SOCK_STREAM, 0);
  setsockopt(meeting, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(meeting, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (!server) return require(connect(meeting, address.get(), sizeof(sockaddr_in)) == 0, "connect");
  require(bind(meeting, address.get(), sizeof(sockaddr_in)) == 0 && listen(meeting, 1) == 0, "listen");
  meeting = accept(meeting, nullptr, nullptr);
}

}  // namespace

void await_restart() {
  say("  waiting for a restart");
  TRY(getchar());
}

void meet() {
  char token = 0;
  require(write(meeting, &token, 1) == 1 && read(meeting, &token, 1) == 1, "the other process has gone");
}

}  // namespace differential

int main(int argc, char** argv) {
  using namespace differential;
  const std::string part = argc == 6 ? argv[1] : "";
  if (argc == 6) hosts = {argv[2], argv[3], argv[4], argv[5]};
  if (part == "alone") {
    run_alone();
    run_descriptor();
    run_raw();
    run_multicast();
  } else if (part == "habits") {
    run_habits();
  } else if (part == "executed") {
    run_executed();
    return 0;
  } else if (part == "silent") {
    run_silent_peer();
  } else if (part == "services") {
    run_service_records();
  } else if (part == "subnet") {
    run_subnet();
  } else if (part.ends_with("server") || part.ends_with("client")) {
    open_meeting(part.ends_with("server"));
    hosts.is_native = part.starts_with("native-");
    run_paired(part.ends_with("server"));
  } else {
    fputs(
        "usage: lab-differential alone|habits|silent|subnet|services|[native-]server|[native-]client OWN-IP "
        "OWN-IP6 "
        "PEER-IP PEER-IP6\n",
        stderr);
    return 2;
  }
  say("done");
}
