// An Id and the daemon: its creation, moves and end there, and the events that come from there.

#include "client/preload/id.hpp"

#include <cerrno>
#include <utility>

namespace madmux::preload {
namespace {

constexpr madmux_option kAsInLinux[] = {MADMUX_OPT_TIMEWAIT_EVENT, MADMUX_OPT_MANUAL_DREP,
                                        MADMUX_OPT_KEEP_ADDRESS};

rdma_ucm_event_resp event_with(CmEventType type, const ConnParams& params, bool is_datagram) {
  rdma_ucm_event_resp event = event_of(type);
  if (!is_datagram) copy_connection(params, event);
  copy_private_data(params, is_datagram, event);
  return event;
}

}  // namespace

int Id::create_in_daemon(uint8_t flags) {
  if (daemon_id_) return 0;
  if (const int result = channel_->attach(daemon_)) return result;
  library::Create create{.port_space = static_cast<uint16_t>(native_ ? MADMUX_PS_SERVICE : space_),
                         .qp_type = static_cast<uint16_t>(qp_type_),
                         .switches = 1 << MADMUX_OPT_EXCLUSIVE,
                         .event_channel = channel_->number()};
  for (const madmux_option option : kAsInLinux) create.switches |= 1 << option;
  madmux_id id = 0;
  if (const int result = daemon_.post_create(create, flags, id)) return result;
  adopt(id);
  for (const auto& [option, value] : options_) daemon_.post(library::SetOption{id, option, value});
  return 0;
}

void Id::adopt(madmux_id id) {
  daemon_id_ = id;
  channel_->by_number[id] = handle_;
}

void Id::forget_in_daemon() {
  channel_->by_number.erase(daemon_id_);
  daemon_.post(library::Destroy{std::exchange(daemon_id_, 0)});
}

// Once the call returns, another process may take the port that it was bound to. Events::drop_stale() sees to
// it that no event of its can make the channel readable.
void Id::destroy() {
  if (daemon_id_ && !channel_->is_lost(daemon_)) {
    const library::Destroy call{daemon_id_};
    if (has_bound_ || (!has_ended_ && state_ != MADMUX_STATE_TIMEWAIT)) {
      daemon_.ask(call, DaemonLink::Wait::ToEnd);
    } else if (const uint64_t posted = daemon_.post(call); !has_ended_) {
      channel_->unsettled = posted;
    }
  }
  disown();
}

void Id::disown() {
  channel_->by_number.erase(std::exchange(daemon_id_, 0));
  is_removed_ = true;
}

void Id::learn(const library::Details& details) {
  // iWARP has no time-wait.
  if (details.info.port.iwarp && !info().port.iwarp)
    daemon_.post(library::SetOption{daemon_id_, MADMUX_OPT_TIMEWAIT_EVENT, 0});
  details_ = details;
  learned_at_ = client::Clock::now();
}

void Id::become_importer(const DaemonLink::Answer& import) {
  adopt(import.new_id);
  arrived_at_ = import.call;
  options_.clear();
  for (const madmux_option option : kAsInLinux)
    daemon_.post(library::SetOption{daemon_id_, option, 1});  // if from libmadmux
  learn(import.details);
  space_ = static_cast<madmux_port_space>(info().port_space);
  qp_type_ = static_cast<madmux_qp_type>(info().qp_type);
  if (info().state != MADMUX_STATE_LISTENING) {
    is_removed_ = true;
    uint32_t token = 0;  // Waiting for the daemon has the channel readable when the import returns.
    report(event_with(CmEventType::Request, {info().peer, details_.more}, is_datagram()), token);
    return;
  }
  local_ = info().local;
  remote_ = wildcard(local_.sa.sa_family);
  has_port_ = has_bound_ = true;
  state_ = MADMUX_STATE_LISTENING;
  if (is_native(info())) take_native_addresses(nullptr);
}

void Id::become_request(Id& listener, madmux_id request, const library::Details& details) {
  space_ = listener.space_;
  qp_type_ = listener.qp_type_;
  if (listener.daemon_id_ == request) listener.disown();
  adopt(request);
  learn(details);
  state_ = MADMUX_STATE_REQUESTED;
  resolved_ = Resolved::kRoute;
  local_ = info().local;
  remote_ = info().remote;
  has_port_ = awaits_answer_ = true;
  if (info().port_space == MADMUX_PS_SERVICE) take_native_addresses(&listener);
}

void Id::move_to(ServedChannel& channel, uint64_t import) {
  channel.ids.insert(channel_->ids.extract(handle_));
  if (daemon_id_) channel.by_number.insert(channel_->by_number.extract(daemon_id_));
  channel_ = &channel;
  arrived_at_ = import;
  forks_ = daemon_.forks();
}

void Id::post_note(const rdma_ucm_event_resp& event) {
  notes_[++last_token_] = event;
  daemon_.post(library::Note{daemon_id_, last_token_});
}

int Id::report(const rdma_ucm_event_resp& event, uint32_t& token) {
  const bool is_new = !daemon_id_;
  if (const int result = create_in_daemon()) return to_errno(result);
  token = ++last_token_;
  notes_[token] = event;  // first, since another thread may read the note before the answer has come
  const int result = daemon_.ask(library::Note{daemon_id_, token});
  if (result != 0) notes_.erase(token);
  if (result != 0 && is_new) forget_in_daemon();  // which may not have had room for it
  return to_errno(result);
}

bool Id::is_withdrawn(const madmux_event& event) const {
  const uint32_t token = event.channel_index;
  return event.type == MADMUX_EVENT_RESULT && token != 0 && token != waiting_token_ &&
         !notes_.contains(token);
}

std::optional<rdma_ucm_event_resp> Id::translate_note(const madmux_event& event,
                                                      const library::Details* details) {
  const uint32_t token = event.channel_index;
  if (token == 0) {  // the outcome of a posted call
    const int error = to_errno(-static_cast<int>(event.status));
    switch (static_cast<library::Op>(event.cause)) {
      case library::Op::Connect: return event_of(CmEventType::ConnectError, -error);
      case library::Op::Create: channel_->by_number.erase(std::exchange(daemon_id_, 0)); [[fallthrough]];
      case library::Op::Resolve: return translate_resolution(error, details);
      default: return std::nullopt;
    }
  }
  if (static_cast<library::Op>(event.cause) == library::Op::Join) {
    rdma_ucm_event_resp told = event_of(value_of<madmux_group>(event.info), static_cast<int>(event.status));
    std::tie(told.uid, told.id) = std::pair(notes_.at(token).uid, notes_.at(token).id);
    return told;
  }
  if (token != waiting_token_) return notes_.extract(token).mapped();
  waiting_token_ = 0;
  if (awaits_route())
    return end_routing(event.status != 0 ? static_cast<int>(event.status) : resolve_again({daemon_id_}));
  // The daemon sees no neighbour of another network namespace.
  const int error = event.status == 0 ? 0 : check_next_hop(local_, remote_);
  return end_resolving(error == ENODATA ? ETIMEDOUT : error != 0 ? error : resolve_now());
}

std::optional<rdma_ucm_event_resp> Id::translate(const library::EventRecord& record,
                                                 const library::Details* details) {
  const madmux_event& event = record.event;
  const ConnParams conn(event.conn, record.more);
  if (event.type == MADMUX_EVENT_RESULT) return translate_note(event, details);
  if (event.type == MADMUX_EVENT_REQUEST) return event_with(CmEventType::Request, conn, is_datagram());
  if (details) learn(*details);
  awaits_answer_ = details != nullptr;
  has_ended_ = event.is_final;
  const int status = static_cast<int>(event.status);
  rdma_ucm_event_resp out{};
  switch (event.type) {
    case MADMUX_EVENT_RESPONSE:
      state_ = info().port.iwarp ? MADMUX_STATE_ESTABLISHED : MADMUX_STATE_RESPONDED;
      if (!info().port.iwarp) return event_with(CmEventType::Response, conn, false);
      daemon_.post(library::Establish{.id = daemon_id_, .without_event = 1});  // iWARP has no third message
      daemon_.hurry();
      awaits_answer_ = false;
      [[fallthrough]];
    case MADMUX_EVENT_ESTABLISHED: return event_with(CmEventType::Established, conn, false);
    case MADMUX_EVENT_SIDR_RESPONSE:
      out = event_of(CmEventType::Established);
      out.param.ud.qp_num = conn.qp_num;
      out.param.ud.qkey = conn.qkey;
      out.param.ud.ah_attr = to_abi(event.ah_attr);
      copy_private_data(conn, true, out);
      return out;
    case MADMUX_EVENT_REJECTED:
      out = event_of(is_datagram() ? CmEventType::Unreachable : CmEventType::Rejected, status);
      if (info().port.iwarp)
        out.status = status == kConsumerDefined ? -ECONNRESET : -ECONNREFUSED;  // as TCP has it
      copy_private_data(conn, is_datagram(), out);
      return out;
    case MADMUX_EVENT_UNREACHABLE:
      return event_of(CmEventType::Unreachable, status != 0 ? -status : -ETIMEDOUT);
    case MADMUX_EVENT_DISCONNECTED:
      state_ = MADMUX_STATE_TIMEWAIT;
      return event_of(CmEventType::Disconnected, -status);
    case MADMUX_EVENT_TIMEWAIT_EXIT:
      if (state_ != MADMUX_STATE_TIMEWAIT) return std::nullopt;
      return event_of(CmEventType::TimewaitExit);
    case MADMUX_EVENT_ADDRESS_CHANGED: return event_of(CmEventType::AddressChange);
    case MADMUX_EVENT_DEVICE_GONE: is_removed_ = true; return event_of(CmEventType::DeviceRemoval);
    default: return std::nullopt;
  }
}

}  // namespace madmux::preload
