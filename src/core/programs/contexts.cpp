#include "src/core/programs/contexts.hpp"

namespace madmux::cm {

void Contexts::open(const library::Key& key, library::ContextRole role, Credentials who, Instant now) {
  Context& context = contexts_.put(key.context, {key, role, std::move(who), now});
  context.hold = accounts_.open(key.context, context.credentials.uid);
  if (context.credentials.is_elsewhere) elsewhere_.put(key.context, {});
}

void Contexts::set_elsewhere(ClientId id, bool is_elsewhere) {
  contexts_.edit(id).credentials.is_elsewhere = is_elsewhere;
  is_elsewhere ? void(elsewhere_.put(id, {})) : elsewhere_.erase(id);
}

void Contexts::begin_closing(ClientId id) {
  contexts_.edit(id).closing = true;
  closing_.insert(id);
  events_.context_closed(id);
}

void Contexts::erase(ClientId id) {
  closing_.erase(id);
  contexts_.erase(id);
  elsewhere_.erase(id);
}

const Context* Contexts::find(ClientId id) const {
  const Context* found = contexts_.find(id);
  return found && !found->closing ? found : nullptr;
}

const Context* Contexts::find(const library::Key& key, library::ContextRole role) const {
  const Context* found = find(key.context);
  return found && found->key == key && found->role == role ? found : nullptr;
}

const Context* Contexts::find_heritable(const library::Key& key) const {
  const Context* found = find(key, library::ContextRole::Program);
  return found && found->credentials.is_heritable ? found : nullptr;
}

void Contexts::remember_taken(ClientId id, uint64_t event, Id listener) {
  Context& context = contexts_.edit(id);
  context.taken_event = event;
  context.taken_from = listener;
}

Status Contexts::refuse(ClientId id, Reason reason, Status status) {
  events_.refused(reason, at(id));
  return status;
}

bool Contexts::link() {
  return contexts_.link_all([this](ClientId id, Context& context) {
    context.key.context = id;
    context.credentials.is_elsewhere = elsewhere_.find(id) != nullptr;
    context.hold = accounts_.open(id, context.credentials.uid);
    if (context.closing) closing_.insert(id);
    return id >= kFirstClientId && context.role <= library::ContextRole::HandOff &&
           context.since >= Instant{};
  });
}

}  // namespace madmux::cm
