#include "client/preload/hand_off.hpp"

#include <fcntl.h>

#include "client/ticket.hpp"
#include "src/base/datagrams.hpp"

namespace madmux::preload {

int export_id(DaemonLink& daemon, Id& id, madmux_rdma_transfer& transfer) {
  if (!id.can_be_exported()) return EINVAL;
  client::PrivateFd own_end, far_end;
  if (!own_end.open_pair(far_end)) return errno;
  DaemonLink::Answer answer;
  const library::Export call{id.in_daemon(), cookie_of(own_end.get())};
  if (const int result = daemon.ask(call, answer, DaemonLink::Wait::ForResult, far_end.get()))
    return result == MADMUX_E_UNKNOWN_ID ? ESTALE : to_errno(result);
  id.disown();
  far_end.reset();
  transfer.fd = own_end.release();
  return 0;
}

int import_id(DaemonLink& daemon, Id& id, madmux_rdma_transfer& transfer) {
  library::Ticket ticket{};
  if (fcntl(transfer.fd, F_GETFD) < 0) return EBADF;
  int result = id.is_idle() ? client::read_ticket(transfer.fd, ticket) : MADMUX_E_STATE;
  if (result == 0) result = daemon.link(transfer.fd, ticket);
  if (result == 0) result = id.channel().attach(daemon);
  DaemonLink::Answer answer;
  const library::Import call{.from = ticket.hand_off, .event_channel = id.channel().number()};
  if (result == 0) result = daemon.ask(call, answer, DaemonLink::Wait::ForResult, transfer.fd);
  if (result != 0) return to_errno(result);

  const madmux_info& info = answer.details.info;
  // The kernel's CM tells of a request that its peer has withdrawn only by giving no QP attributes.
  const bool is_withdrawn = info.state == MADMUX_STATE_REQUESTED && answer.details.qp_attrs.front().mask == 0;
  if ((info.state != MADMUX_STATE_LISTENING && info.state != MADMUX_STATE_REQUESTED) || is_withdrawn ||
      (info.port_space == MADMUX_PS_SERVICE && !is_native(info))) {
    daemon.ask(library::Destroy{answer.new_id}, DaemonLink::Wait::ToEnd);
    return is_withdrawn || info.state >= MADMUX_STATE_TIMEWAIT ? ESTALE : EINVAL;
  }
  id.become_importer(answer);
  transfer.port_space = info.port_space;
  transfer.qp_type = info.qp_type == MADMUX_QP_DEFAULT ? uint8_t{MADMUX_QP_RC} : info.qp_type;
  transfer.local = info.local.in6;
  if (!is_native(info)) return 0;
  transfer.port_space = static_cast<uint16_t>(info.service_id >> 16);
  transfer.local =
      value_of<sockaddr_in6>(bytes_of(native_address(info.path.sgid, htobe16(info.path.pkey), 0)));
  return 0;
}

int migrate_id(DaemonLink& daemon, Id& id, int fd, ServedChannel& to) {
  const ServedChannel& from = id.channel();
  if (&from == &to) return 0;
  DaemonLink::Answer answer;
  if (id.in_daemon() != 0) {
    int result = !from.is_inherited && from.is_lost(daemon) ? MADMUX_E_LOST : to.attach(daemon);
    const library::Import call{from.number(), id.in_daemon(), to.number()};
    if (result == 0)
      result = daemon.ask(call, answer, DaemonLink::Wait::ForResult, from.is_inherited ? fd : -1);
    // A request that its peer has withdrawn has left the daemon, and in Linux would still migrate.
    const bool is_withdrawn = result == MADMUX_E_TAKEN && id.can_be_exported() && id.details().info.passive;
    if (result != 0 && !is_withdrawn) return result == MADMUX_E_TAKEN ? ENOENT : to_errno(result);
  }
  id.move_to(to, answer.call);
  return 0;
}

}  // namespace madmux::preload
