#include "tests/faults/model_kernel.hpp"

#include <cerrno>

#include "src/core/programs/views.hpp"
#include "tests/faults/host.hpp"

namespace madmux::faults {
namespace {

using kernel::Verb;

Area users_data_of(Kind kind) {
  const Area all = private_data_of(kind);
  const size_t header = is_request(kind) ? IpHeader::kSize : 0;
  return {static_cast<uint8_t>(all.offset + header), static_cast<uint8_t>(all.size - header)};
}

Field qpn_field_of(Kind kind) {
  return kind == Kind::Req ? req::qpn : kind == Kind::Rep ? rep::qpn : sidr_rep::qpn;
}

madmux_conn_params params_in(const Mad& mad) {
  const Kind kind = known_kind(mad);
  const Area data = users_data_of(kind);
  madmux_conn_params params{};
  if (kind != Kind::SidrReq && kind != Kind::Rej) params.qp_num = mad.get32(qpn_field_of(kind));
  params.private_data_len = static_cast<uint8_t>(data.size);
  std::copy_n(mad.bytes.begin() + data.offset, data.size, params.private_data);
  return params;
}

Mad with_params(Mad mad, const madmux_conn_params& params) {
  const Kind kind = known_kind(mad);
  if (kind != Kind::SidrReq) mad.set(qpn_field_of(kind), params.qp_num);
  std::copy_n(params.private_data, params.private_data_len, mad.bytes.begin() + users_data_of(kind).offset);
  return mad;
}

}  // namespace

ModelKernel::ModelKernel(World& world, Host& daemon, std::vector<Gid> its_gids)
    : ModelCm(world, nullptr, std::move(its_gids), 1, false), daemon_(daemon) {
  for (const Gid& gid : gids) world.plug_in(gid, [this](const Letter& letter) { read(letter); });
}

bool ModelKernel::daemon_runs() const { return daemon_.is_up(); }

// A kill waits for the system calls that are under way, and a thread may not have begun its own.
void ModelKernel::restart() {
  ++run_;
  for (const auto& [serial, job] : std::map(running())) {
    if (world_.random.percent(50)) carry_out(serial);
  }
  if (!keeps_channels_) ++world_.tally["kernels: channels lost"];
  resume(*daemon_.core, world_.now(), std::exchange(keeps_channels_, true));
}

void ModelKernel::wake() {
  if (std::exchange(is_awake_, true)) return;
  const bool is_late = world_.random.percent(world_.faults.slow_command_percent);
  world_.after(is_late ? world_.random.up_to(2s) : 10us, [this] {
    is_awake_ = false;
    daemon_.in_kernel([this] { return work(); });
  });
}

bool ModelKernel::work() {
  const unsigned first = world_.random.below(3);
  for (unsigned step = first; step < first + 3 && daemon_runs(); ++step) {
    if (step % 3 == 0 && read_event(*daemon_.core, world_.now())) return true;
    if (step % 3 == 1 && take_answers(*daemon_.core, world_.now())) return true;
    if (step % 3 == 2 && can_start()) {
      start_command();
      return true;
    }
  }
  return false;
}

// A command that sends has to find its peer's MAC address first, or on iWARP to reach that peer.
void ModelKernel::start_command() {
  Random& random = world_.random;
  const auto [serial, command] = start_next();
  const int error = random.below(1000) < world_.faults.command_failure_per_mille ? ENOMEM : 0;
  ++world_.tally[error == 0 ? "kernels: commands" : "kernels: commands that failed"];
  if (world_.tracing)
    fmt::print("{} starts command {} of kind {} for key {}, number {}\n", name, serial,
               static_cast<int>(command.verb), command.key, command.number);
  const bool sends = command.verb >= Verb::Connect && ids().contains(command.number) &&
                     ids().at(command.number).remote.is_set();
  if (!sends || !(world_.is_cut_off(ids().at(command.number).remote.gid) ||
                  random.percent(world_.faults.slow_command_percent)))
    return carry_out(serial, error);
  ++world_.tally["kernels: slow commands"];
  world_.after(1s + random.up_to(2min), [this, run = run_, slow = serial, error] {
    if (run != run_) return;
    carry_out(slow, error);
    wake();
  });
}

// Linux says UNREACHABLE to every ID of a peer whose neighbour entry changes, and ADDR_CHANGE to every ID of
// a bond that fails over. It leaves them as they are.
void ModelKernel::act() {
  if (ids().empty()) return;
  const Gid peer = world_.random.pick(ids()).second.remote.gid;
  const bool is_failover = world_.random.percent(20);
  for (const auto& [number, id] : ids()) {
    if (!is_failover && (id.remote.gid != peer || !id.remote.is_set())) continue;
    ++world_.tally["kernels: stray events"];
    post(number, {.type = is_failover ? CmEventType::AddressChange : CmEventType::Unreachable,
                  .status = is_failover ? 0 : -ETIMEDOUT});
  }
}

std::optional<kernel::Number> ModelKernel::open_request(const Envelope& envelope, Kind kind) {
  const uint64_t service_id = envelope.mad.get(req::service_id);
  const auto listener = listener_for(service_id, envelope.destination);
  const auto ip = read_ip_header(envelope.mad);
  if (!listener || !ip || (ids().at(*listener).qp_type == MADMUX_QP_UD) != (kind == Kind::SidrReq))
    return std::nullopt;
  return post_request(*listener, cm::address_of(envelope.destination, static_cast<uint16_t>(service_id)),
                      cm::address_of(envelope.source, ip->source_port), params_in(envelope.mad));
}

void ModelKernel::read(const Letter& letter) {
  const Envelope& asked = letter.envelope;
  world_.trace(name, "reads", asked);
  if (kind_of(asked.mad) != Kind::SidrReq) return ModelCm::read(letter);
  for (const auto& [number, waiting] : sidrs_) {
    if (waiting.envelope.source == asked.source && waiting.envelope.mad == asked.mad) return;
  }
  const auto number = open_request(asked, Kind::SidrReq);
  number ? void(sidrs_[*number] = letter) : answer(letter, make_refusal(asked.mad, false));
}

void ModelKernel::await_decision(Connection& connection, const Mad& mad) {
  connection.timer = 0;
  if (!connection.passive)
    return post(numbers_.at(connection.id), {.type = CmEventType::Response, .params = params_in(mad)});
  const auto number = open_request({connection.peer_gid, connection.gid, {}, mad}, Kind::Req);
  if (!number) {
    say(connection, make_refusal(mad, false));
    return forget(connection);
  }
  numbers_[wires_[*number] = connection.id] = *number;
}

void ModelKernel::establish(Connection& connection) {
  ModelCm::establish(connection);
  if (connection.passive) post(numbers_.at(connection.id), {.type = CmEventType::Established});
}

void ModelKernel::ended(const Connection& connection, const Mad* cause) {
  const auto known = numbers_.extract(connection.id);
  if (!known) return;
  const Number number = known.mapped();
  wires_.erase(number);
  const auto is = [cause](Kind kind) { return cause && kind_of(*cause) == kind; };
  kernel::CmEvent event{.type = CmEventType::Unreachable, .status = cause ? 0 : -ETIMEDOUT};
  if (is(Kind::Rej) || is(Kind::SidrRep)) {
    event.status = static_cast<int>(cause->get(is(Kind::Rej) ? rej::reason : sidr_rep::status));
    event.params = params_in(*cause);
    if (is(Kind::Rej)) event.type = CmEventType::Rejected;
    if (is(Kind::SidrRep) && event.status == 0) event.type = CmEventType::Established;
  } else if (cause || connection.state == ModelCm::State::DreqSent) {
    event.type = CmEventType::Disconnected;
    disconnected_[number] = connection.serial;
    if (connection.state == ModelCm::State::DreqSent) begin_timewait(number);
  }
  post(number, event);
}

void ModelKernel::begin_timewait(Number number) {
  world_.after(world_.random.up_to(10s), [this, number, serial = disconnected_.at(number)] {
    if (value_in(disconnected_, number) != serial) return;
    disconnected_.erase(number);
    post(number, {.type = CmEventType::TimewaitExit});
  });
}

void ModelKernel::send_request(Number number, const madmux_conn_params& params) {
  const Id& id = ids().at(number);
  const bool sidr = id.qp_type == MADMUX_QP_UD;
  const auto state = sidr ? ModelCm::State::SidrSent : ModelCm::State::ReqSent;
  Connection& connection = open(state, id.local.gid, id.remote.gid, {});
  numbers_[wires_[number] = connection.id] = number;
  Mad request = make_request(sidr ? Kind::SidrReq : Kind::Req, connection.id, id.local.gid, id.remote.gid);
  request.set(req::service_id, ip_service_id(static_cast<PortSpace>(id.port_space), id.remote.port));
  write_ip_header(request, {id.local.gid, id.remote.gid, id.local.port});
  connection.qpn = params.qp_num;
  say_until_answered(connection, state, connection.request = with_params(request, params));
}

int ModelKernel::answer_sidr(Number number, const kernel::Command& command) {
  const Letter letter = sidrs_.extract(number).mapped();
  const Mad& asked = letter.envelope.mad;
  const Mad reply =
      make_sidr_refusal(asked.get(header::tid), asked.get32(header::local_id), asked.get(req::service_id),
                        command.verb == Verb::Accept ? SidrStatus::Success : SidrStatus::Rejected);
  answer(letter, with_params(reply, command.params));
  return 0;
}

// Linux sends one DREQ or REJ for an ID that is destroyed, and does not repeat it.
void ModelKernel::drop(Number number) {
  const uint32_t id = wires_.extract(number).mapped();
  numbers_.erase(id);
  close(id);
  if (connections_.contains(id)) forget(connections_.at(id));
}

int ModelKernel::tell_peer(Number number, const kernel::Command& command) {
  using enum ModelCm::State;
  const Verb verb = command.verb;
  if (sidrs_.contains(number)) return answer_sidr(number, command);
  if (verb == Verb::Destroy) disconnected_.erase(number);
  if (verb == Verb::Disconnect && disconnected_.contains(number)) begin_timewait(number);
  Connection* connection = wires_.contains(number) ? &connections_.at(wires_.at(number)) : nullptr;
  const auto is = [&](ModelCm::State state) { return connection && connection->state == state; };
  if (verb == Verb::Connect) {
    send_request(number, command.params);
  } else if (verb == Verb::Accept && is(ReqReceived)) {
    connection->qpn = command.params.qp_num;
    say_until_answered(*connection, RepSent, with_params(message(*connection, Kind::Rep), command.params));
  } else if (verb == Verb::Confirm && is(RepReceived)) {
    establish(*connection);
    say(*connection, message(*connection, Kind::Rtu));
  } else if (verb == Verb::Notify && is(RepSent)) {
    establish(*connection);
  } else if (verb == Verb::Disconnect) {
    if (is(Established)) close(connection->id);
  } else if (verb == Verb::Destroy ||
             (verb == Verb::Reject && (is(ReqReceived) || is(RepSent) || is(RepReceived)))) {
    if (connection) drop(number);
  } else {
    return verb == Verb::Notify && is(Established) ? EISCONN : EINVAL;
  }
  return 0;
}

bool ModelKernel::is_established(uint32_t qpn) const {
  return std::ranges::any_of(connections_, [qpn](const auto& entry) {
    return entry.second.qpn == qpn && entry.second.state == ModelCm::State::Established;
  });
}

uint64_t ModelKernel::peer_guid_of(Number number) const {
  return wires_.contains(number) ? connections_.at(wires_.at(number)).peer_guid : 0;
}

}  // namespace madmux::faults
