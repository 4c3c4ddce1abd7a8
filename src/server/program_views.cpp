// What the operator sees of programs.

#include "src/server/programs.hpp"
#include "src/server/worker.hpp"

namespace madmux {
namespace {

Holding holding_for(const cm::Endpoint& endpoint) {
  return {endpoint.creator, endpoint.owner, endpoint.is_channel() ? endpoint.parent : 0};
}

std::string_view session_state(cm::State state) {
  switch (state) {
    case cm::State::Connecting:
    case cm::State::Responded: return "connecting";
    case cm::State::Established: return "established";
    case cm::State::Disconnecting: return "closing";
    default: return "closed";
  }
}

template <typename View, typename Make>
std::vector<View> views_after(const std::set<cm::Id>& ids, uint64_t after, size_t count, Make make) {
  std::vector<View> views;
  for (auto id = ids.upper_bound(after); id != ids.end() && views.size() < count; ++id)
    views.push_back(make(*id));
  return views;
}

}  // namespace

std::optional<ProgramView> Programs::find_program(ClientId client) const {
  const ClientId id = context_of(client);
  const cm::Context* context = cm_.find_context(id);
  if (!context) return std::nullopt;
  const auto& socket = links_.at(id).socket;
  const bool raw = id != client;
  return ProgramView{
      .client = client,
      .credentials = context->credentials,
      .socket = socket ? socket->fd.get() : -1,
      .since = context->since,
      .raw = raw,
      .connections = raw ? worker_.router().connections_of(client) : context->endpoints.size()};
}

std::vector<ProgramView> Programs::programs(ClientId after, size_t count) const {
  std::vector<ProgramView> views;
  while (views.size() < count) {
    const auto link = links_.upper_bound(after);
    const auto raw = cm_.raw_clients().upper_bound(after);
    after = std::min(link == links_.end() ? UINT64_MAX : link->first,
                     raw == cm_.raw_clients().end() ? UINT64_MAX : raw->first);
    if (after == UINT64_MAX) break;
    if (auto view = find_program(after)) views.push_back(std::move(*view));
  }
  return views;
}

std::vector<ListenerView> Programs::listeners(uint64_t after, size_t count) const {
  return views_after<ListenerView>(cm_.listeners(), after, count, [this](cm::Id id) {
    const cm::Endpoint& listener = cm_.endpoints().at(id);
    const auto unless_any = [](const cm::Address& address) {
      return address.is_wildcard() ? std::nullopt : std::optional(address.gid);
    };
    return ListenerView{id,
                        listener.service_id,
                        unless_any(listener.local),
                        unless_any(listener.remote),
                        listener.backlog,
                        listener.children.size(),
                        holding_for(listener)};
  });
}

std::vector<SessionView> Programs::sessions(uint64_t after, size_t count) const {
  return views_after<SessionView>(cm_.sessions(), after, count, [this](cm::Id id) {
    const cm::Endpoint& session = cm_.endpoints().at(id);
    const auto established =
        std::count_if(session.children.begin(), session.children.end(),
                      [this](cm::Id of) { return cm_.endpoints().at(of).state == cm::State::Established; });
    return SessionView{id,
                       session.port,
                       Gid::from_bytes(session.path.sgid.raw),
                       Gid::from_bytes(session.path.dgid.raw),
                       session.service_id,
                       session_state(session.state),
                       session.children.size(),
                       static_cast<size_t>(established),
                       holding_for(session)};
  });
}

std::optional<Holding> Programs::holding_of(const Route& route) const {
  const cm::Endpoint* endpoint = cm_.endpoint_of(route);
  return endpoint ? std::optional(holding_for(*endpoint)) : std::nullopt;
}

}  // namespace madmux
