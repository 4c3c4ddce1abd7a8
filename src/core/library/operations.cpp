#include "src/core/library/operations.hpp"

namespace madmux::library {

cm::Id subject_of(const Record& call) {
  switch (static_cast<Op>(call.header.type)) {
    case Op::GetPort:
    case Op::GetGid:
    case Op::Import:
    case Op::RawCreate:
    case Op::Take:
    case Op::Skip:
    case Op::OpenEventChannel:
    case Op::OpenDoor:
    case Op::CheckEventChannel: return 0;
    default: return call.as<Query>().id;  // which is the first field of all the others
  }
}

cm::Status Operations::carry_out(ClientId caller, const Record& call, const Passed& passed, cm::Id& made) {
  const auto op = static_cast<Op>(call.header.type);
  switch (op) {
    case Op::Create: return create(caller, call.as<Create>(), made);
    case Op::RawCreate: {
      const auto body = call.as<RawCreate>();
      return raw_.create(caller, library::device_name(body.device), body.port_num, body.user_data, made);
    }
    case Op::Import: return programs_.hand_offs.take(caller, call.as<Import>(), passed.cookie, made);
    case Op::OpenEventChannel:
      return open(caller, cm::Role::EventChannel, call.as<OpenEventChannel>().cookie, passed, made);
    case Op::OpenDoor: return open(caller, cm::Role::Door, 0, passed, made);
    case Op::Take: return programs_.events.confirm(caller, call.as<Take>().event) ? 0 : MADMUX_E_UNKNOWN_ID;
    default: break;
  }
  if (!is_call(op)) return MADMUX_E_VERSION;
  const cm::Endpoint* end = programs_.find(caller, subject_of(call));
  if (!end) return MADMUX_E_UNKNOWN_ID;
  if (op != Op::Export) return carry_out_on(*end, call, made);
  if (!cm::HandOffs::can_move(*end)) return MADMUX_E_STATE;
  const cm::Status status = open(caller, cm::Role::HandOff, call.as<Export>().cookie, passed, made);
  if (status == 0) programs_.hand_offs.give(*end, made);
  return status;
}

cm::Status Operations::carry_out_on(const cm::Endpoint& end, const Record& call, cm::Id& made) {
  cm::Connections& connections = programs_.connections;
  switch (static_cast<Op>(call.header.type)) {
    case Op::Destroy: connections.destroy(end); return 0;
    case Op::Note: return programs_.notes.add(end, call.as<Note>());
    case Op::Join: return programs_.memberships.join(end, call.as<Join>());
    case Op::Leave: programs_.memberships.leave(end, call.as<Leave>()); return 0;
    case Op::SetOption: return programs_.setup.set_option(end, call.as<SetOption>());
    case Op::Bind: {
      const auto body = call.as<Bind>();
      return programs_.setup.bind(end, body.wish, body.without_privilege != 0);
    }
    case Op::Listen:
      if (const cm::Status status = programs_.setup.bind_if_idle(end)) return status;
      return programs_.listeners.listen(end, call.as<Listen>().backlog);
    case Op::Resolve: return programs_.setup.resolve(end, call.as<Resolve>().wish);
    case Op::Connect: return connections.connect(end, call.as<Connect>().params);
    case Op::Accept: return connections.accept(end, call.as<Accept>().params);
    case Op::Reject: return connections.reject(end, call.as<Reject>().params);
    case Op::Establish: return connections.establish(end, call.as<Establish>().without_event == 0);
    case Op::Disconnect: return connections.disconnect(end);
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
  const cm::Context* owner = programs_.contexts.find_own(caller, create.event_channel);
  if (!owner) return MADMUX_E_LOST;
  cm::Id id = create.id;
  const cm::Status status =
      programs_.setup.create(owner->id, create.port_space, create.qp_type,
                             cm::initial_options(create.switches, create.user_data), id);
  if (create.id == 0) made = id;
  return status;
}

cm::Status Operations::open(ClientId caller, cm::Role role, uint64_t cookie, const Passed& passed,
                            ClientId& made) {
  if (!passed.adopt) return MADMUX_E_INVALID;
  cm::Context context{new_client_id_(), role,  programs_.contexts.at(caller).credentials, now_,
                      caller,           cookie};
  if (const cm::Status refused = passed.adopt(context)) return refused;
  made = context.id;
  programs_.contexts.open(std::move(context));
  return 0;
}

}  // namespace madmux::library
