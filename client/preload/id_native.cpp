// An Id with AF_IB addresses. To the daemon it is one of MADMUX_PS_SERVICE: GIDs, and no IP header.

#include <endian.h>

#include <cerrno>
#include <random>
#include <utility>

#include "client/preload/id.hpp"
#include "proto/cm.hpp"

namespace madmux::preload {
namespace {

constexpr uint64_t kWholeMask = ~uint64_t{0}, kPortMask = UINT16_MAX;

// The part of the service ID that its mask leaves open is the ID's to choose.
std::optional<uint64_t> service_in(const sockaddr_ib& address, madmux_port_space space) {
  const uint64_t mask = be64toh(address.sib_sid_mask), given = be64toh(address.sib_sid) & mask;
  for (const madmux_port_space tried : {MADMUX_PS_IB, MADMUX_PS_TCP, MADMUX_PS_UDP}) {
    const uint64_t first = uint64_t{tried} << 16;
    if ((space == MADMUX_PS_IB || space == tried) && (given & ~kPortMask) == (first & mask))
      return first | (given & kPortMask);
  }
  return std::nullopt;
}

uint64_t with_made_up_port(uint64_t service_id) {
  std::random_device source;
  return service_id | (kFirstFreePort + source() % kFreePorts);
}

sockaddr_ib address_on(const madmux_path& path, const madmux_gid& gid, uint64_t service_id) {
  sockaddr_ib address = native_address(gid, htobe16(path.pkey), service_id);
  address.sib_flowinfo = htobe32(path.flow_label);
  address.sib_sid_mask = service_id != 0 ? kWholeMask : 0;
  return address;
}

}  // namespace

// A process's first bind is librdmacm's, to learn whether it may use the newer commands.
int Id::bind(const sockaddr_ib& address) {
  static bool is_first = true;
  return bind(address, !std::exchange(is_first, false));
}

// A wildcard's free port is made up, unless it is `needed` by something that could listen there.
int Id::bind(const sockaddr_ib& address, bool needed) {
  if (!takes(library::Op::Bind)) return EINVAL;
  const auto service_id = service_in(address, space_);
  if (!service_id) return EPROTONOSUPPORT;
  const bool picks_port = (*service_id & kPortMask) == 0;
  const bool had_notes = daemon_id_ && !native_;
  if (had_notes) forget_in_daemon();  // where it has another port space
  native_ = {address, native_address({}, 0, 0), be16toh(address.sib_pkey), picks_port};
  native_->local.sib_sid = htobe64(picks_port ? with_made_up_port(*service_id) : *service_id);
  native_->local.sib_sid_mask = kWholeMask;
  local_ = gid_address(address);
  remote_ = wildcard(AF_INET6);
  const int error = is_any(local_) && picks_port && !needed ? 0 : take_port();
  error == 0 ? void(state_ = MADMUX_STATE_BOUND) : native_.reset();
  if (had_notes && create_in_daemon() == 0) {
    for (const auto& [token, event] : notes_) daemon_.post(library::Note{daemon_id_, token});
  }
  return error;
}

int Id::take_service_id(library::Bind bind) {
  bind.wish.native = {1, native_->pkey};
  bind.wish.service_id = be64toh(native_->local.sib_sid) & (native_->picks_port ? ~kPortMask : kWholeMask);
  const int result = ask_for_details(bind);
  if (result == 0) native_->local.sib_sid = htobe64(info().service_id);
  return result;
}

// No neighbour has to answer, so as in Linux a failure comes from the call.
int Id::resolve(const sockaddr_ib* source, const sockaddr_ib& destination) {
  if (const int result = channel_->attach(daemon_)) return to_errno(result);
  if (!takes(library::Op::Resolve)) return EINVAL;
  const sockaddr_ib anywhere = native_address({}, destination.sib_pkey, 0);
  if (const int error = state_ == MADMUX_STATE_IDLE ? bind(source ? *source : anywhere, false) : 0)
    return error;
  if (!native_) return EINVAL;
  native_->remote = destination;
  remote_ = gid_address(destination);
  const bool is_new = !daemon_id_;
  if (const int result = create_in_daemon()) return to_errno(result);
  const int error = resolve_now();
  if (error != 0 && is_new) forget_in_daemon();
  if (error == 0) post_note(end_resolving(0));
  return error;
}

int Id::resolve_service(const Command& command) {
  if (!has_device() || state_ != MADMUX_STATE_BOUND || services_) return EINVAL;
  if (is_roce()) return EOPNOTSUPP;  // as Linux answers where there is no subnet administrator
  auto lookup = std::make_unique<ServiceLookup>();
  rdma_ucm_event_resp answer{};
  const sockaddr_ib port = native_address(info().path.sgid, htobe16(info().path.pkey), 0);
  if (const int error = lookup->resolve(daemon_, port, command, answer)) return error;
  if (answer.status == 0) services_ = std::move(lookup);
  if (services_ && native_) {
    native_->remote = services_->first_record();
    native_->pkey = be16toh(native_->remote.sib_pkey);
    remote_ = gid_address(native_->remote);
  }
  uint32_t token = 0;
  return report(answer, token);
}

void Id::name_gids(library::ResolveBody& wish) const {
  wish.source = local_;
  wish.service_id = be64toh(native_->remote.sib_sid);
  wish.native = {1, native_->pkey};
}

// A SIDR request brings no path, and Linux then shows the listener's address and no peer.
void Id::take_native_addresses(const Id* listener) {
  const madmux_path& path = info().path;
  const bool is_request = info().state != MADMUX_STATE_LISTENING;
  native_ = {address_on(path, path.sgid, info().service_id), address_on(path, path.dgid, 0)};
  if (!is_request || is_datagram()) native_->remote = native_address({}, 0, 0);
  if (is_request && is_datagram() && listener && listener->native_) native_->local = listener->native_->local;
}

}  // namespace madmux::preload
