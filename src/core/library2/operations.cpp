#include "src/core/library2/operations.hpp"

namespace madmux::library2 {

cm::Id subject_of(const Record& call) {
  switch (static_cast<Op>(call.header.type)) {
    case Op::GetPort:
    case Op::GetGid:
    case Op::Import:
    case Op::RawCreate:
    case Op::Take:
    case Op::Skip:
    case Op::Close: return 0;
    default: return call.as<Query>().id;  // which is the first field of all the others
  }
}

cm::Status Operations::carry_out(ClientId caller, const Record& call, const OpenHandOff& open_hand_off,
                                 cm::Id& made) {
  const auto op = static_cast<Op>(call.header.type);
  switch (op) {
    case Op::Create: return create(caller, call.as<Create>(), made);
    case Op::RawCreate: {
      const auto body = call.as<RawCreate>();
      return raw_.create(caller, library::device_name(body.device), body.port_num, body.user_data, made);
    }
    case Op::Import: {
      const auto body = call.as<Import>();
      if (body.inherited == 0) return programs_.hand_offs.take(caller, body.hand_off, made);
      made = body.inherited;
      return programs_.hand_offs.inherit(caller, body.hand_off, body.inherited);
    }
    case Op::Take: return programs_.events.confirm(caller, call.as<Take>().event) ? 0 : MADMUX_E_UNKNOWN_ID;
    default: break;
  }
  if (!is_call(op)) return MADMUX_E_VERSION;
  const cm::Endpoint* end = programs_.find(caller, subject_of(call));
  if (!end) return MADMUX_E_UNKNOWN_ID;
  return op == Op::Export ? hand_off(*end, open_hand_off, made) : carry_out_on(*end, call, made);
}

cm::Status Operations::carry_out_on(const cm::Endpoint& end, const Record& call, cm::Id& made) {
  cm::Connections& connections = programs_.connections;
  switch (static_cast<Op>(call.header.type)) {
    case Op::Destroy: connections.destroy(end); return 0;
    case Op::Ignore:
      if (connections.ignore(end) != 0) connections.destroy(end);
      return 0;
    case Op::SetOption: {
      const auto body = call.as<SetOption>();
      return programs_.setup.set_option(end, std::min<uint64_t>(body.option, UINT32_MAX), body.value);
    }
    case Op::Bind: return programs_.setup.bind(end, call.as<Bind>().wish);
    case Op::Listen:
      if (const cm::Status status = programs_.setup.bind_if_idle(end)) return status;
      return programs_.listeners.listen(end, call.as<Listen>().backlog);
    case Op::Resolve: return programs_.setup.resolve(end, call.as<Resolve>().wish);
    case Op::Connect: return connections.connect(end, call.as<Connect>().params);
    case Op::Accept: return connections.accept(end, call.as<Accept>().params);
    case Op::Reject: return connections.reject(end, call.as<Reject>().params);
    case Op::Establish: return connections.establish(end, call.as<Establish>().without_event == 0);
    case Op::Disconnect: return connections.disconnect(end);
    case Op::GiveBack: return programs_.hand_offs.give_back(end, call.as<GiveBack>().listener);
    case Op::AddChannel: {
      const auto body = call.as<AddChannel>();
      return programs_.sessions.add_channel(end, body.index, body.count, body.params, made);
    }
    case Op::RawRegister: return raw_.register_gid(end, Gid::from_bytes(call.as<RawRegister>().gid.raw));
    case Op::RawUnregister:
      return raw_.unregister_gid(end, Gid::from_bytes(call.as<RawUnregister>().gid.raw));
    case Op::RawSend: return raw_.send(end, call.as<RawSend>().datagram);
    default: return MADMUX_E_VERSION;
  }
}

cm::Status Operations::create(ClientId caller, const Create& create, cm::Id& made) {
  if (create.id != 0 && (!programs_.calls.use_id(caller, create.id) || programs_.ids.find(create.id)))
    return MADMUX_E_INVALID;
  cm::Id id = create.id;
  const cm::Status status = programs_.setup.create(
      caller, create.port_space, create.qp_type, cm::initial_options(create.switches, create.user_data), id);
  if (create.id == 0) made = id;
  return status;
}

cm::Status Operations::hand_off(const cm::Endpoint& end, const OpenHandOff& open_hand_off, cm::Id& made) {
  library::Key key{};
  if (const cm::Status status = open_hand_off(programs_.contexts.at(end.owner).credentials, key))
    return status;
  const cm::Status status = programs_.hand_offs.give(end, key);
  if (status != 0) programs_.contexts.begin_closing(key.context);
  if (status == 0) made = key.context;
  return status;
}

}  // namespace madmux::library2
