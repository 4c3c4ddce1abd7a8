#pragma once

// What the cases of lab-hand-off share. Both ends of each connection are on this host.

#include <madmux/rdmacm.h>

#include <functional>
#include <string>

#define MUST(condition) hand_off::must(static_cast<bool>(condition), #condition, __FILE__, __LINE__)

namespace hand_off {

extern sockaddr_in own_address;  // with the port of the case

void must(bool holds, const char* what, const char* file, int line);

struct Arrival {
  rdma_cm_id *id, *listener;
  std::string private_data;
};

rdma_event_channel* open_channel();
bool has_event(rdma_event_channel* channel, int timeout_ms);
Arrival expect(rdma_event_channel* channel, rdma_cm_event_type type);

sockaddr_in next_port(sockaddr_in address, int distance = 1);
rdma_cm_id* listen_at(sockaddr_in address = own_address, rdma_port_space space = RDMA_PS_TCP);
// Each of these IDs has a channel of its own, and a QP.
rdma_cm_id* ask(const std::string& private_data, sockaddr_in address = own_address,
                rdma_port_space space = RDMA_PS_TCP);
rdma_cm_id* ask(const std::string& private_data, sockaddr* address, rdma_port_space space);
void give_qp(rdma_cm_id* id);
void accept_and_establish(rdma_cm_id* request, rdma_cm_id* client);

// Exports and destroys.
int give_away(rdma_cm_id* id);
// Imports and closes.
rdma_cm_id* take(rdma_event_channel* channel, int fd);
int import_error(int fd);

pid_t start_child(const std::function<void()>& action);
void await_child(pid_t child);

void request_keeps_its_data();
void datagram_request();
void gids_as_addresses();
void closing_rejects();
void withdrawn_request();
void number_is_used_again();
void altered_hand_off();
void out_of_descriptors();
void listener_keeps_its_backlog();
void listener_is_passed_on();
void listener_ends_with_its_backlog();
void listeners_of_twins();
void listener_under_load();
void forked_worker();
void confined_worker();
void real_device();
void disconnect_in_handler();
void user_events();

}  // namespace hand_off
