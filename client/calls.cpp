// The functions that are one request and its reply.

#include "client/combined.hpp"
#include "client/context.hpp"
#include "client/route.hpp"

using namespace madmux::library;

namespace {

int call(madmux_context* context, const Request& request) {
  Reply reply;
  return context ? context->call(request, reply) : MADMUX_E_INVALID;
}

int call_for_id(madmux_context* context, const Request& request, madmux_id* id) {
  Reply reply;
  const int error = context && id ? context->call(request, reply) : MADMUX_E_INVALID;
  if (error == 0) *id = reply.id;
  return error;
}

template <typename Body>
int call_for_body(madmux_context* context, const Request& request, Body* body) {
  static_assert(sizeof(Body) <= sizeof(Reply::Body));
  Reply reply;
  const int error = context && body ? context->call(request, reply) : MADMUX_E_INVALID;
  if (error == 0) std::memcpy(body, reply.body.bytes.data(), sizeof(Body));
  return error;
}

template <typename Body>
int call_with(madmux_context* context, Op op, madmux_id id, const Body* body) {
  static_assert(sizeof(Body) <= sizeof(Request::Body));
  if (!body) return MADMUX_E_INVALID;
  Request request{.op = op, .id = id};
  std::memcpy(request.body.bytes.data(), body, sizeof(Body));
  return call(context, request);
}

socklen_t size_of(const sockaddr& address) {
  return address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

bool copy_address(const sockaddr* from, madmux_address& to) {
  if (!from || from->sa_family == AF_UNSPEC) return true;
  if (from->sa_family != AF_INET && from->sa_family != AF_INET6) return false;
  std::memcpy(&to, from, size_of(*from));
  return true;
}

bool copy_device(const char* from, char (&to)[MADMUX_NAME_MAX]) {
  const size_t length = from ? std::strlen(from) : 0;
  if (length >= sizeof to) return false;
  if (from) std::memcpy(to, from, length + 1);
  return true;
}

}  // namespace

int madmux_fd(const madmux_context* context) {
  if (!context) return MADMUX_E_INVALID;
  return context->is_inherited() ? MADMUX_E_FORKED : context->fd();
}

int madmux_get_event(madmux_context* context, madmux_event* event, int timeout_ms) {
  return context && event ? context->get_event(*event, timeout_ms) : MADMUX_E_INVALID;
}

int madmux_get_port(madmux_context* context, unsigned index, madmux_port* port) {
  return call_for_body(context, {.op = Op::GetPort, .small = index}, port);
}

int madmux_get_gid(madmux_context* context, unsigned port_index, unsigned index, madmux_gid_entry* entry) {
  return call_for_body(context, {.op = Op::GetGid, .small = port_index, .large = index}, entry);
}

int madmux_create(madmux_context* context, madmux_port_space space, madmux_qp_type qp_type,
                  uint64_t user_data, madmux_id* id) {
  const auto low = static_cast<uint32_t>(space), high = static_cast<uint32_t>(qp_type);
  if ((low | high) > UINT16_MAX) return MADMUX_E_INVALID;
  return call_for_id(context, {.op = Op::Create, .small = low | high << 16, .large = user_data}, id);
}

int madmux::client::create_with(madmux_context* context, madmux_port_space space, madmux_qp_type qp_type,
                                uint32_t switches, madmux_id* id) {
  Request request{.op = Op::Create, .small = space | static_cast<uint32_t>(qp_type) << 16};
  request.body.switches = switches;
  return call_for_id(context, request, id);
}

int madmux_destroy(madmux_context* context, madmux_id id) {
  return call(context, {.op = Op::Destroy, .id = id});
}

int madmux::client::ignore_request(madmux_context* context, madmux_id id) {
  return call(context, {.op = Op::Ignore, .id = id});
}

int madmux_set_option(madmux_context* context, madmux_id id, madmux_option option, uint64_t value) {
  return call(context,
              {.op = Op::SetOption, .small = static_cast<uint32_t>(option), .id = id, .large = value});
}

int madmux_bind(madmux_context* context, madmux_id id, const madmux_bind_params* params) {
  if (!params) return MADMUX_E_INVALID;
  Request request{.op = Op::Bind, .id = id};
  BindBody& body = request.body.bind;
  if (!copy_address(params->local, body.local) || !copy_address(params->remote, body.remote))
    return MADMUX_E_FAMILY;
  body.service_id = params->service_id;
  return call(context, request);
}

int madmux_listen(madmux_context* context, madmux_id id, unsigned backlog) {
  return call(context, {.op = Op::Listen, .small = backlog, .id = id});
}

int madmux_resolve(madmux_context* context, madmux_id id, const madmux_resolve_params* params) {
  madmux_info unused;
  return madmux::client::resolve_and_query(context, id, params, &unused);
}

int madmux::client::resolve_and_query(madmux_context* context, madmux_id id,
                                      const madmux_resolve_params* params, madmux_info* info) {
  Request request{.op = Op::Resolve, .id = id};
  ResolveBody& body = request.body.resolve;
  if (!params || !params->destination || !copy_device(params->device, body.device)) return MADMUX_E_INVALID;
  if (!copy_address(params->destination, body.destination) || !copy_address(params->source, body.source))
    return MADMUX_E_FAMILY;
  if (const int error = look_up_route(body)) return error;
  body.service_id = params->service_id;
  body.port_num = params->port_num;
  body.has_path = params->path != nullptr;
  if (params->path) body.path = *params->path;
  const int error = call_for_body(context, request, info);
  // Only the daemon knows whether the ID is bound, and the route depends on that.
  if (error != MADMUX_E_NO_ROUTE || madmux_query(context, id, info) != 0 ||
      !takes_other_route(body, info->local))
    return error;
  body.source = info->local;
  if (const int failure = look_up_route(body)) return failure;
  return call_for_body(context, request, info);
}

int madmux_connect(madmux_context* context, madmux_id id, const madmux_conn_params* params) {
  return call_with(context, Op::Connect, id, params);
}

int madmux_accept(madmux_context* context, madmux_id id, const madmux_conn_params* params) {
  return call_with(context, Op::Accept, id, params);
}

int madmux_reject(madmux_context* context, madmux_id id, const madmux_reject_params* params) {
  const madmux_reject_params plain{};
  return call_with(context, Op::Reject, id, params ? params : &plain);
}

int madmux_establish(madmux_context* context, madmux_id id) {
  return call(context, {.op = Op::Establish, .id = id});
}

int madmux::client::establish_quietly(madmux_context* context, madmux_id id) {
  return call(context, {.op = Op::Establish, .small = 1, .id = id});
}

int madmux_disconnect(madmux_context* context, madmux_id id) {
  return call(context, {.op = Op::Disconnect, .id = id});
}

int madmux_query(madmux_context* context, madmux_id id, madmux_info* info) {
  return call_for_body(context, {.op = Op::Query, .id = id}, info);
}

int madmux_get_qp_attr(madmux_context* context, madmux_id id, madmux_qp_state state, madmux_qp_attr* attr) {
  return call_for_body(context, {.op = Op::QpAttr, .small = static_cast<uint32_t>(state), .id = id}, attr);
}

int madmux::client::get_all_qp_attrs(madmux_context* context, madmux_id id, QpAttrs* attrs) {
  return call_for_body(context, {.op = Op::QpAttr, .small = MADMUX_QPS_INIT, .id = id, .large = 1}, attrs);
}

int madmux_session_connect(madmux_context* context, madmux_id session, const madmux_conn_params* params,
                           unsigned count, madmux_id* channels) {
  if (!params || !channels || count == 0 || count > MADMUX_MAX_CHANNELS) return MADMUX_E_INVALID;
  // The daemon sends nothing until it has the last.
  for (unsigned index = 0; index < count; ++index) {
    Request request{.op = Op::AddChannel, .small = index, .id = session, .large = count};
    request.body.conn = params[index];
    if (const int error = call_for_id(context, request, &channels[index])) return error;
  }
  return 0;
}

int madmux_session_channel(madmux_context* context, madmux_id session, unsigned index, madmux_id* channel) {
  return call_for_id(context, {.op = Op::GetChannel, .small = index, .id = session}, channel);
}

int madmux_raw_create(madmux_context* context, const char* device, unsigned port_num, uint64_t user_data,
                      madmux_id* id) {
  Request request{.op = Op::RawCreate, .small = port_num, .large = user_data};
  return copy_device(device, request.body.device) ? call_for_id(context, request, id) : MADMUX_E_INVALID;
}

int madmux_raw_register(madmux_context* context, madmux_id id, const madmux_gid* gid) {
  return call_with(context, Op::RawRegister, id, gid);
}

int madmux_raw_unregister(madmux_context* context, madmux_id id, const madmux_gid* gid) {
  return call_with(context, Op::RawUnregister, id, gid);
}

int madmux_raw_send(madmux_context* context, madmux_id id, const madmux_datagram* datagram) {
  return call_with(context, Op::RawSend, id, datagram);
}
