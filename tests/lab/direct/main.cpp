// Cases of madmux_rdma_export() and madmux_rdma_import(), for madmux-run on any path.
//   lab-hand-off ADDRESS PORT CASE       uses that port and the next 9
//   lab-hand-off ADDRESS PORT give COMMAND...    runs the command with a listener as descriptor 30; it must
//   refuse it lab-hand-off ADDRESS PORT refuse

#include <arpa/inet.h>
#include <err.h>
#include <unistd.h>

#include <map>

#include "ends.hpp"

namespace hand_off {
namespace {

constexpr int kGivenFd = 30;

void give_in_vain(char** command) {
  rdma_cm_id* listener = listen_at();
  const int fd = give_away(listener);
  await_child(start_child([&] {
    MUST(dup2(fd, kGivenFd) == kGivenFd);
    execvp(command[0], command);
    err(1, "cannot run %s", command[0]);
  }));
  listener = take(open_channel(), fd);
  rdma_cm_id* client = ask("hello");
  accept_and_establish(expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id, client);
}

void refuse() { MUST(import_error(kGivenFd) == EXDEV); }

}  // namespace
}  // namespace hand_off

int main(int argc, char** argv) {
  using namespace hand_off;
#define CASE(name) \
  { #name, name }
  const std::map<std::string, void (*)()> cases{CASE(request_keeps_its_data),
                                                CASE(datagram_request),
                                                CASE(gids_as_addresses),
                                                CASE(closing_rejects),
                                                CASE(withdrawn_request),
                                                CASE(number_is_used_again),
                                                CASE(altered_hand_off),
                                                CASE(out_of_descriptors),
                                                CASE(listener_keeps_its_backlog),
                                                CASE(listener_is_passed_on),
                                                CASE(listener_ends_with_its_backlog),
                                                CASE(listeners_of_twins),
                                                CASE(listener_under_load),
                                                CASE(forked_worker),
                                                CASE(confined_worker),
                                                CASE(real_device),
                                                CASE(disconnect_in_handler),
                                                CASE(user_events),
                                                CASE(refuse)};
  if (argc < 4 || inet_pton(AF_INET, argv[1], &own_address.sin_addr) != 1)
    errx(2, "usage: lab-hand-off ADDRESS PORT CASE");
  own_address.sin_family = AF_INET;
  own_address.sin_port = htons(std::stoi(argv[2]));
  if (argc > 4 && argv[3] == std::string("give")) {
    give_in_vain(argv + 4);
    return 0;
  }
  const auto found = cases.find(argv[3]);
  if (found == cases.end()) errx(2, "there is no case %s", argv[3]);
  found->second();
}
