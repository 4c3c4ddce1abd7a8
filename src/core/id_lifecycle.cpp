// What follows when an ID changes, moves, is closed and is erased, in the order in which it happens.

#include "src/core/core.hpp"

namespace madmux {

void Core::id_changed(const cm::Endpoint& end) { programs_.bindings.review(end); }

void Core::id_moved(const cm::Endpoint& end, ClientId from) {
  kernel_.owner_changed(end);
  back_ends_.owner_changed(end);
  programs_.events.move(end, from);
  if (programs_.contexts.at(end.owner).role == cm::Role::HandOff) programs_.memberships.leave_all(end.id);
}

// A closed ID holds no port and no connection. Its owner can still query it, and take its events.
void Core::id_closed(const cm::Endpoint& end) {
  kernel_.claims().release(end.id, programs_.contexts.at(end.owner).client());
  back_ends_.close(end);         // the peer gets a DREQ or a REJ
  programs_.sessions.lose(end);  // which may close the session in turn
  programs_.listeners.stop(end);
  programs_.memberships.leave_all(end.id);
  programs_.source_ports.release(end);
  programs_.bindings.release(end);
}

void Core::id_erased(const cm::Endpoint& end) {
  raw_.detach(end);  // counts the MADs among its events as dropped, so it comes before they go
  programs_.notes.cancel(end.id);
  programs_.addresses.forget_unused();
  back_ends_.forget(end);
  programs_.sessions.forget(end);
  programs_.events.forget(end);
}

}  // namespace madmux
