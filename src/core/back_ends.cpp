#include "src/core/back_ends.hpp"

#include "src/core/handshake/addressing.hpp"

namespace madmux {

bool BackEnds::link(const cm::Ids& ids) {
  const auto has_what_it_needs = [this](const auto& entry) {
    const Endpoint& end = entry.second;
    const bool is_own = own_.has(end), in_kernel = kernel_.handshake().of(end);
    if (!is_own && !in_kernel) return !end.passive && !end.is_channel();
    return is_own != in_kernel && (!end.is_unread_request() || state(end) == cm::State::Requested);
  };
  return own_.link(ids) && kernel_.link() && std::ranges::all_of(ids.all(), has_what_it_needs);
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

cm::Status BackEnds::resolve(const Endpoint& end, const library::ResolveBody& wish,
                             cm::Resolution& found) const {
  return cm::resolve_path(router_, end, wish, found);
}

cm::Status BackEnds::prepare(const Endpoint& end, const madmux_conn_params& params) {
  if (const Status full = is_kernels(end) ? kernel_.check_room(end) : 0) return full;
  return of(end).prepare(end, params);
}

}  // namespace madmux
