#include "src/core/back_ends.hpp"

#include "src/core/handshake/addressing.hpp"

namespace madmux {

void BackEnds::check(Flaws& flaws, cm::Ids& ids) {
  own_.check(flaws, ids);
  kernel_.check(flaws);
  ids.check_each(flaws, [this](const Endpoint& end) -> BrokenRule {
    const bool is_own = own_.has(end), in_kernel = kernel_.handshake().of(end);
    if (!is_own && !in_kernel) return end.passive || end.is_channel() ? "its connection is missing" : kSound;
    if (is_own && in_kernel) return "it has a connection in both CMs";
    return end.is_unread_request() && state(end) != cm::State::Requested
               ? "it is an unread request with an answer"
               : kSound;
  });
}

// A connection stays with the CM that began it, whatever becomes of its port.
bool BackEnds::is_kernels(const Endpoint& end) const {
  return kernel_.handshake().of(end) ||
         (end.port != cm::kNoPort && router_.port(end.port).by_kernel && !own_.has(end));
}

bool BackEnds::is_in_kernel(const Endpoint& end) const {
  return is_kernels(end) || kernel_.claims().serves(end.id);
}

PortId BackEnds::port_with_address(const Gid& gid, uint32_t netdev) const {
  return cm::port_with_host_address(router_, gid, netdev);
}

cm::Status BackEnds::resolve(const Endpoint& end, const library::ResolveBody& wish, cm::Resolution& found) {
  if (const Status status = cm::resolve_path(router_, end, wish, found)) return status;
  return kernel_.paths().complete(end, wish, router_.port(found.port), found);
}

cm::Status BackEnds::choose_class(const Endpoint& end, uint8_t tos, cm::Resolution& way) {
  return kernel_.paths().choose_class(end, tos, router_.port(way.port), way);
}

cm::Status BackEnds::prepare(const Endpoint& end, const ConnParams& params) {
  if (const Status full = is_kernels(end) ? kernel_.check_room(end) : 0) return full;
  if (end.remote.gid.is_multicast()) return MADMUX_E_INVALID;
  if (const Status unfit = cm::check_params(end, traits(end), params)) return unfit;
  return of(end).prepare(end, params);
}

// Sessions and raw endpoints have states too, and no connection of their own.
bool BackEnds::takes(const Endpoint& end, library::Op call) const {
  return (own_.has(end) || kernel_.handshake().of(end)) && cm::is_legal(call, state(end));
}

cm::Status BackEnds::accept(const Endpoint& end, const ConnParams& params) {
  if (!takes(end, library::Op::Accept)) return MADMUX_E_STATE;
  if (const Status unfit = cm::check_params(end, traits(end), params)) return unfit;
  if (!end.is_sidr() || params.qkey != 0) return of(end).accept(end, params);
  ConnParams with_qkey = params;
  with_qkey.qkey = cm::qkey_of(end, router_.port(end.port));
  return of(end).accept(end, with_qkey);
}

cm::Status BackEnds::reject(const Endpoint& end, const RejectParams& params) {
  if (!takes(end, library::Op::Reject)) return MADMUX_E_STATE;
  if (const Status unfit = cm::check_rejection(end, traits(end), params)) return unfit;
  return of(end).reject(end, params);
}

cm::Status BackEnds::establish(const Endpoint& end) {
  if (takes(end, library::Op::Establish)) return of(end).establish(end);
  const bool is_up = end.kind == cm::IdKind::Connection && state(end) == cm::State::Established;
  return is_up ? MADMUX_E_ALREADY : MADMUX_E_STATE;
}

cm::Status BackEnds::disconnect(const Endpoint& end) {
  return takes(end, library::Op::Disconnect) ? of(end).disconnect(end) : MADMUX_E_STATE;
}

}  // namespace madmux
