#include "src/core/protocol1.hpp"

#include "src/core/programs/views.hpp"

namespace madmux {
namespace {

using library::Op;
using library::Reply;
using library::Request;

bool only_reads(Op op) {
  return op == Op::GetPort || op == Op::GetGid || op == Op::Query || op == Op::QpAttr || op == Op::GetChannel;
}

}  // namespace

Reply Protocol1::call(ClientId id, const Request& request) {
  Reply reply{.sequence = request.sequence};
  const cm::Context* context = programs_.contexts.find(id);
  const uint64_t last_sequence = programs_.calls.of(id).last_sequence;
  if (!context) {
    reply.error = MADMUX_E_LOST;
  } else if (request.sequence == last_sequence && last_sequence != 0) {
    reply.error = answer_again(id, request, reply);
  } else {
    if (request.op == Op::ReturnEvent && request.large == last_sequence) programs_.return_event(id);
    programs_.events.forget_taken(id);
    reply.error = dispatch(*context, request, reply);
    if (reply.error == 0 && !only_reads(request.op))
      programs_.calls.record(id, {request.sequence, reply.id}, 1);
  }
  return reply;
}

cm::Status Protocol1::answer_again(ClientId context, const Request& request, Reply& reply) const {
  if (request.op == Op::TakeEvent) return programs_.view_taken_event(context, reply.body.event);
  const cm::Endpoint* end = programs_.find(context, request.id);
  if (request.op == Op::Resolve && end) reply.body.info = programs_.query(*end);
  reply.id = programs_.calls.recall(context, request.sequence).made;
  return 0;
}

cm::Status Protocol1::dispatch(const cm::Context& context, const Request& request, Reply& reply) {
  const ClientId caller = context.key.context;
  if (context.role != library::ContextRole::Program) return MADMUX_E_INVALID;
  switch (request.op) {
    case Op::GetPort: return cm::describe_port(ports_, request.small, reply.body.port);
    case Op::GetGid: return cm::describe_gid(ports_, request.small, request.large, reply.body.gid_entry);
    case Op::Create:
      return programs_.setup.create(caller, static_cast<uint16_t>(request.small), request.small >> 16,
                                    cm::initial_options(request.body.switches, request.large), reply.id);
    case Op::RawCreate:
      return raw_.create(caller, library::device_name(request.body.device), request.small, request.large,
                         reply.id);
    case Op::TakeEvent: return programs_.take_event(caller, reply.body.event);
    case Op::ReturnEvent: return 0;
    case Op::Import: return programs_.hand_offs.take(caller, request.body.key, reply.id);
    default: break;
  }
  if (request.op <= Op::Close || request.op > Op::Ignore) return MADMUX_E_VERSION;
  const cm::Endpoint* end = programs_.find(caller, request.id);
  return end ? dispatch_on(*end, request, reply) : MADMUX_E_UNKNOWN_ID;
}

cm::Status Protocol1::dispatch_on(const cm::Endpoint& end, const Request& request, Reply& reply) {
  cm::Connections& connections = programs_.connections;
  const Request::Body& body = request.body;
  switch (request.op) {
    case Op::Destroy: connections.destroy(end); return 0;
    case Op::Ignore: return connections.ignore(end);
    case Op::SetOption: return programs_.setup.set_option(end, request.small, request.large);
    case Op::Bind: return programs_.setup.bind(end, body.bind);
    case Op::Listen:
      if (const cm::Status status = programs_.setup.bind_if_idle(end)) return status;
      return programs_.listeners.listen(end, request.small);
    case Op::Connect: return connections.connect(end, body.conn);
    case Op::Accept: return connections.accept(end, body.conn);
    case Op::Reject: return connections.reject(end, body.reject);
    case Op::Establish: return connections.establish(end, request.small == 0);
    case Op::Disconnect: return connections.disconnect(end);
    case Op::Resolve:
      if (const cm::Status status = programs_.setup.resolve(end, body.resolve)) return status;
      [[fallthrough]];
    case Op::Query: reply.body.info = programs_.query(end); return 0;
    case Op::QpAttr: return describe_qp(end, request, reply);
    case Op::Export: return programs_.hand_offs.give(end, body.key);
    case Op::AddChannel:
      return programs_.sessions.add_channel(end, request.small, request.large, body.conn, reply.id);
    case Op::GetChannel: return programs_.sessions.channel_at(end, request.small, reply.id);
    case Op::RawRegister: return raw_.register_gid(end, Gid::from_bytes(body.gid.raw));
    case Op::RawUnregister: return raw_.unregister_gid(end, Gid::from_bytes(body.gid.raw));
    default: return raw_.send(end, body.datagram);
  }
}

cm::Status Protocol1::describe_qp(const cm::Endpoint& end, const Request& request, Reply& reply) const {
  if (request.large == 0) return programs_.qp_attr(end, request.small, reply.body.qp_attr);
  auto& [init, rtr, rts] = reply.body.qp_attrs;
  if (programs_.qp_attr(end, MADMUX_QPS_RTR, rtr) == 0) programs_.qp_attr(end, MADMUX_QPS_RTS, rts);
  return programs_.qp_attr(end, MADMUX_QPS_INIT, init);
}

}  // namespace madmux
