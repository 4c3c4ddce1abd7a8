#include "client/preload/hand_off.hpp"

#include <fcntl.h>

#include "client/ticket.hpp"

namespace madmux::preload {

using client::Call;

int export_id(Daemon& daemon, IdTable& ids, Handle handle, madmux_rdma_transfer& transfer) {
  const std::shared_ptr<Id> id = ids.at(handle).id;
  if (!id->can_be_exported()) return EINVAL;
  // If the descriptor could not be received, the ID would end with it.
  if (!client::PrivateFd().open_copy_of(daemon.fd())) return errno;
  for (const Handle unread : ids.unread_requests_of(handle)) {
    if (const madmux_id request = ids.at(unread).id->disown())
      daemon.post(library::GiveBack{request, id->in_daemon()});
  }
  ids.drop_unread_requests(handle);

  Daemon::Answer answer;
  if (const int result = daemon.ask(Call::of(library::Export{id->in_daemon()}), answer))
    return to_errno(result);
  id->disown();
  if (ids.is_current(handle, *id)) {
    // Their peers will ask again, and find the new owner.
    for (const Handle late : ids.unread_requests_of(handle))
      daemon.post(library::Ignore{ids.at(late).id->disown()});
    ids.drop_unread_requests(handle);
  }
  transfer.fd = answer.descriptor ? answer.descriptor->release() : -1;
  return transfer.fd < 0 ? EMFILE : 0;
}

int import_id(Daemon& daemon, IdTable& ids, Handle handle, madmux_rdma_transfer& transfer) {
  const std::shared_ptr<Id> id = ids.at(handle).id;
  library::Welcome ticket{};
  if (fcntl(transfer.fd, F_GETFD) < 0) return EBADF;
  if (const int result = id->is_idle() ? client::read_ticket(transfer.fd, ticket) : MADMUX_E_STATE)
    return to_errno(result);
  if (const int result = daemon.link(&ticket)) return to_errno(result);

  const IdTable::Expectation expectation(ids);
  Daemon::Answer answer;
  if (const int result = daemon.ask(Call::of(library::Import{ticket.key}), answer)) return to_errno(result);
  const auto* details = answer.attached<library::Details>();
  const madmux_info info = details ? details->info : madmux_info{};
  const bool is_listener = info.state == MADMUX_STATE_LISTENING;
  if (!ids.is_current(handle, *id) || !id->is_idle() ||
      (!is_listener && info.state != MADMUX_STATE_REQUESTED) || info.port_space == MADMUX_PS_SERVICE) {
    daemon.post(library::Destroy{answer.new_id});
    return info.state >= MADMUX_STATE_TIMEWAIT ? ESTALE : EINVAL;
  }
  // It may have come from libmadmux.
  for (const madmux_option option :
       {MADMUX_OPT_TIMEWAIT_EVENT, MADMUX_OPT_MANUAL_DREP, MADMUX_OPT_KEEP_ADDRESS})
    daemon.post(library::SetOption{answer.new_id, option, 1});
  id->become_listener(is_listener ? answer.new_id : 0, info);
  if (!is_listener) {
    madmux_event request{};
    request.id = answer.new_id;
    request.type = MADMUX_EVENT_REQUEST;
    request.conn = info.peer;
    ids.add_request(handle, request, info);
  }
  transfer.port_space = info.port_space;
  transfer.qp_type = info.qp_type == MADMUX_QP_DEFAULT ? uint8_t{MADMUX_QP_RC} : info.qp_type;
  transfer.local = info.local.in6;
  return 0;
}

int inherit_id(Daemon& daemon, IdTable& ids, Handle handle, const ParentContext& parent) {
  std::vector<std::pair<Handle, std::shared_ptr<Id>>> wanted{{handle, ids.at(handle).id}};
  for (const Handle request : ids.unread_requests_of(handle))
    wanted.emplace_back(request, ids.at(request).id);
  if (const int result = daemon.link()) return to_errno(result);
  const IdTable::Expectation expectation(ids);
  std::vector<std::pair<madmux_id, size_t>> taken;
  for (size_t index = 0; index < wanted.size(); ++index) {
    Id& id = *wanted[index].second;
    Daemon::Answer answer;
    if (id.in_daemon() == 0) continue;
    const int result = daemon.ask(Call::of(library::Import{parent.key, id.in_daemon()}), answer);
    if (result == 0) taken.emplace_back(answer.new_id, index);
    if (result != 0 && index == 0) return result == MADMUX_E_TAKEN ? ENOENT : to_errno(result);
    if (result != 0) id.orphan();
  }
  // Only now, so that no event finds one of them on the inherited channel.
  for (const auto& [number, index] : taken) {
    const auto& [one, id] = wanted[index];
    ids.is_current(one, *id) ? void(daemon.handles[number] = one) : daemon.post(library::Destroy{number});
  }
  return ids.is_current(handle, *wanted.front().second) ? 0 : ENOENT;
}

}  // namespace madmux::preload
