// The C functions that act on a context.

#include "client/calls.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "client/route.hpp"
#include "client/ticket.hpp"
#include "src/base/datagrams.hpp"

using namespace madmux::client;
using namespace madmux::library;

namespace {

template <typename Body>
int call(madmux_context* context, const Body& body, Answer& answer) {
  return guarded(context, [&] { return context->call(Call::of(body), answer); });
}

template <typename Body>
int call(madmux_context* context, const Body& body) {
  Answer answer;
  return call(context, body, answer);
}

template <typename Body>
int call_for_id(madmux_context* context, const Body& body, madmux_id* id) {
  Answer answer;
  const int result = id ? call(context, body, answer) : MADMUX_E_INVALID;
  if (result == 0) *id = answer.new_id;
  return result;
}

template <typename Body, typename Attached, typename Value>
int call_for(madmux_context* context, const Body& body, Value Attached::*member, Value* value) {
  Answer answer;
  if (const int result = value ? call(context, body, answer) : MADMUX_E_INVALID) return result;
  if (!answer.attached<Attached>()) return MADMUX_E_PROTOCOL;
  *value = answer.attached<Attached>()->*member;
  return 0;
}

bool copy_address(const sockaddr* from, madmux_address& to) {
  if (!from || from->sa_family == AF_UNSPEC) return true;
  if (from->sa_family != AF_INET && from->sa_family != AF_INET6) return false;
  std::memcpy(&to, from, from->sa_family == AF_INET ? sizeof to.in : sizeof to.in6);
  return true;
}

bool copy_device(const char* from, char (&to)[MADMUX_NAME_MAX]) {
  const size_t length = from ? std::strlen(from) : 0;
  if (length >= sizeof to) return false;
  if (from) std::memcpy(to, from, length + 1);
  return true;
}

int prepare_resolve(const madmux_resolve_params* params, madmux::library::ResolveBody& wish) {
  if (!params || !params->destination || !copy_device(params->device, wish.device)) return MADMUX_E_INVALID;
  if (!copy_address(params->destination, wish.destination) || !copy_address(params->source, wish.source))
    return MADMUX_E_FAMILY;
  wish.service_id = params->service_id;
  wish.port_num = params->port_num;
  wish.has_path = params->path != nullptr;
  if (params->path) wish.path = *params->path;
  return 0;
}

// A result has no additional reject information, so it travels in that field.
void pack_result(WaitingEvent& taken) {
  static_assert(sizeof(madmux_result) <= sizeof taken.event.info);
  madmux_result result{taken.answer.new_id, static_cast<int>(taken.call.op), taken.answer.error, -1, {}};
  if (taken.call.op == Op::Export && result.error == 0) result.fd = taken.answer.descriptor->release();
  std::memcpy(taken.event.info, &result, sizeof result);
}

}  // namespace

int madmux_fd(const madmux_context* context) {
  if (!context) return MADMUX_E_INVALID;
  return context->is_inherited() ? MADMUX_E_FORKED : context->fd();
}

int madmux_get_event(madmux_context* context, madmux_event* event, int timeout_ms) {
  if (!event) return MADMUX_E_INVALID;
  return guarded(context, [&] {
    WaitingEvent taken;
    if (const int error = context->get_event(taken, timeout_ms)) return error;
    if (taken.is_result()) pack_result(taken);
    *event = taken.event;
    return 0;
  });
}

madmux_result madmux_result_of(const madmux_event* event) {
  madmux_result result{0, 0, MADMUX_E_INVALID, -1, {}};
  if (event && event->type == MADMUX_EVENT_RESULT) std::memcpy(&result, event->info, sizeof result);
  note_denial(result.error, static_cast<Op>(result.call));
  return result;
}

int madmux_get_port(madmux_context* context, unsigned index, madmux_port* port) {
  return call_for(context, GetPort{index}, &Port::port, port);
}

int madmux_get_gid(madmux_context* context, unsigned port_index, unsigned index, madmux_gid_entry* entry) {
  return call_for(context, GetGid{port_index, index}, &PortGid::entry, entry);
}

int madmux_create(madmux_context* context, madmux_port_space space, madmux_qp_type qp_type,
                  uint64_t user_data, madmux_id* id) {
  if (!id || !can_create(space, qp_type)) return MADMUX_E_INVALID;
  const Create create{.port_space = static_cast<uint16_t>(space),
                      .qp_type = static_cast<uint16_t>(qp_type),
                      .user_data = user_data};
  return guarded(context, [&] { return context->create(create, *id); });
}

int madmux_destroy(madmux_context* context, madmux_id id) {
  const int result = guarded(context, [&] { return context->tell(Call::of(Destroy{id})); });
  if (result == 0) context->groups().leave_all(id);
  return result;
}

int madmux_set_option(madmux_context* context, madmux_id id, madmux_option option, uint64_t value) {
  return call(context, SetOption{id, static_cast<uint32_t>(option), value});
}

int madmux_bind(madmux_context* context, madmux_id id, const madmux_bind_params* params) {
  if (!params) return MADMUX_E_INVALID;
  Bind bind{id};
  if (!copy_address(params->local, bind.wish.local) || !copy_address(params->remote, bind.wish.remote))
    return MADMUX_E_FAMILY;
  bind.wish.service_id = params->service_id;
  return call(context, bind);
}

int madmux_listen(madmux_context* context, madmux_id id, unsigned backlog) {
  return call(context, Listen{id, backlog});
}

int madmux_resolve(madmux_context* context, madmux_id id, const madmux_resolve_params* params) {
  Resolve resolve{id};
  if (const int error = prepare_resolve(params, resolve.wish)) return error;
  if (!context) return MADMUX_E_INVALID;
  if (context->is_inherited()) return MADMUX_E_FORKED;
  // Routing rules may depend on the source.
  if (const madmux_address bound = context->bound_address(id); is_specific(bound))
    resolve.wish.source = bound;
  const int error = look_up_route(resolve.wish);
  return error ? error : call(context, resolve);
}

int madmux_connect(madmux_context* context, madmux_id id, const madmux_conn_params* params) {
  return params ? call(context, Connect{id, *params}) : MADMUX_E_INVALID;
}

int madmux_accept(madmux_context* context, madmux_id id, const madmux_conn_params* params) {
  return params ? call(context, Accept{id, *params}) : MADMUX_E_INVALID;
}

int madmux_reject(madmux_context* context, madmux_id id, const madmux_reject_params* params) {
  return call(context, Reject{id, params ? *params : madmux_reject_params{}});
}

int madmux_establish(madmux_context* context, madmux_id id) { return call(context, Establish{id}); }
int madmux_disconnect(madmux_context* context, madmux_id id) { return call(context, Disconnect{id}); }

int madmux_query(madmux_context* context, madmux_id id, madmux_info* info) {
  return call_for(context, Query{id}, &Details::info, info);
}

int madmux_get_qp_attr(madmux_context* context, madmux_id id, madmux_qp_state state, madmux_qp_attr* attr) {
  const auto index = static_cast<uint32_t>(state) - MADMUX_QPS_INIT;
  madmux::library::QpAttrs attrs{};
  if (!attr || index >= attrs.size()) return MADMUX_E_INVALID;
  if (const int result = call_for(context, Query{id}, &Details::qp_attrs, &attrs)) return result;
  if (attrs[index].mask == 0) return MADMUX_E_STATE;
  *attr = attrs[index];
  return 0;
}

int madmux_join(madmux_context* context, madmux_id id, const sockaddr* address, unsigned flags,
                madmux_group* group) {
  madmux_address joined{.in6 = {}};
  if (!address || !group || flags & ~MADMUX_JOIN_SEND_ONLY) return MADMUX_E_INVALID;
  if (!copy_address(address, joined)) return MADMUX_E_FAMILY;
  bool was_asked = false;
  const auto join_after = [&](const auto& body) {
    Answer answer;
    if (const int result = call(context, body, answer)) return result;
    if (!answer.attached<Details>()) return int{MADMUX_E_PROTOCOL};
    return guarded(context, [&] {
      was_asked = context->groups().is_by_daemon(id, joined);
      return context->groups().join(id, *answer.attached<Details>(), joined, flags != 0, *group);
    });
  };
  int result = join_after(Query{id});
  if (result != kAskDaemon) return result;
  result = join_after(Join{id, {joined, 0, flags, 0}});
  if (result == MADMUX_E_NO_ROUTE || result == MADMUX_E_NEED_PATH || result == MADMUX_E_LIMIT ||
      (result == MADMUX_E_AGAIN && !was_asked))
    context->groups().leave(id, joined);
  return result == kAskDaemon ? MADMUX_E_NO_ROUTE : result;  // it was lost during a restart
}

int madmux_leave(madmux_context* context, madmux_id id, const sockaddr* address) {
  madmux_address left{.in6 = {}};
  if (!context || !address) return MADMUX_E_INVALID;
  if (context->is_inherited()) return MADMUX_E_FORKED;
  if (!copy_address(address, left)) return MADMUX_E_FAMILY;
  return guarded(context, [&] {
    const bool must_tell = context->groups().is_by_daemon(id, left);
    const int result = must_tell ? context->tell(Call::of(Leave{id, {left, 0, 0, 0}})) : 0;
    return result != 0 ? result : context->groups().leave(id, left);
  });
}

int madmux_export(madmux_context* context, madmux_id id, int* fd) {
  if (!context || !fd) return MADMUX_E_INVALID;
  if (context->is_inherited()) return MADMUX_E_FORKED;
  return guarded(context, [&] {
    // Made first, so that a lack of descriptors leaves the ID where it is.
    const auto own_end = std::make_shared<PrivateFd>();
    auto far_end = std::make_shared<PrivateFd>();
    if (!own_end->open_pair(*far_end)) return int{MADMUX_E_SYSTEM};
    Call call = Call::of(Export{id, madmux::cookie_of(own_end->get())});
    call.passed = std::move(far_end);
    call.hand_off = own_end;
    Answer answer;
    const int result = context->call(std::move(call), answer);
    if (result >= 0) context->groups().leave_all(id);
    if (result == 0) *fd = own_end->release();
    if (result < 0) own_end->reset();  // an export that takes effect after its timeout has no holder
    return result;
  });
}

int madmux_import(madmux_context* context, int fd, madmux_id* id) {
  if (!context || !id) return MADMUX_E_INVALID;
  if (context->is_inherited()) return MADMUX_E_FORKED;
  Ticket ticket{};
  if (const int error = read_ticket(fd, ticket)) return error;
  if (context->is_other_daemon(ticket.socket_path)) return MADMUX_E_WRONG_DAEMON;
  return guarded(context, [&] {
    Answer answer;
    Call import = Call::of(Import{ticket.hand_off});
    import.passed = std::make_shared<PrivateFd>();  // the caller may close its copy before the call has left
    if (!import.passed->open_copy_of(fd)) return int{MADMUX_E_SYSTEM};
    const int result = context->call(std::move(import), answer);
    if (result == 0) *id = answer.new_id;
    return result;
  });
}

int madmux_session_connect(madmux_context* context, madmux_id session, const madmux_conn_params* params,
                           unsigned count, madmux_id* channels) {
  if (!params || !channels || count == 0 || count > MADMUX_MAX_CHANNELS) return MADMUX_E_INVALID;
  return guarded(context, [&] {
    std::vector<Call> calls;
    calls.reserve(count);
    for (unsigned index = 0; index < count; ++index)
      calls.push_back(Call::of(AddChannel{session, index, count, params[index]}));
    std::vector<Answer> answers;
    if (const int result = context->call_all(std::move(calls), answers)) return result;
    std::ranges::transform(answers, channels, &Answer::new_id);
    return 0;
  });
}

int madmux_session_channel(madmux_context* context, madmux_id session, unsigned index, madmux_id* channel) {
  return call_for_id(context, GetChannel{session, index}, channel);
}

int madmux_raw_create(madmux_context* context, const char* device, unsigned port_num, uint64_t user_data,
                      madmux_id* id) {
  RawCreate create{user_data, port_num};
  return copy_device(device, create.device) ? call_for_id(context, create, id) : MADMUX_E_INVALID;
}

int madmux_raw_register(madmux_context* context, madmux_id id, const madmux_gid* gid) {
  return gid ? call(context, RawRegister{id, *gid}) : MADMUX_E_INVALID;
}

int madmux_raw_unregister(madmux_context* context, madmux_id id, const madmux_gid* gid) {
  return gid ? call(context, RawUnregister{id, *gid}) : MADMUX_E_INVALID;
}

int madmux_raw_send(madmux_context* context, madmux_id id, const madmux_datagram* datagram) {
  return datagram ? call(context, RawSend{id, *datagram}) : MADMUX_E_INVALID;
}
