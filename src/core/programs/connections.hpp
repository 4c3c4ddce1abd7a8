#pragma once

#include "src/core/programs/listeners.hpp"
#include "src/core/programs/sessions.hpp"
#include "src/core/programs/source_ports.hpp"

namespace madmux::cm {

// Carries a program's calls to the handshake, and turns what comes back into the program's events.
class Connections : public HandshakeEvents {
 public:
  Connections(const Contexts& contexts, Ids& ids, EventQueues& events, Listeners& listeners,
              Sessions& sessions, SourcePorts& source_ports, Handshake& handshake)
      : contexts_(contexts),
        ids_(ids),
        events_(events),
        listeners_(listeners),
        sessions_(sessions),
        source_ports_(source_ports),
        handshake_(handshake) {}

  // Each takes any ID, and gives MADMUX_E_STATE for one that it does not fit.
  Status connect(const Endpoint& end, const ConnParams& params);
  Status accept(const Endpoint& end, const ConnParams& params);
  Status reject(const Endpoint& end, const RejectParams& params);
  Status establish(const Endpoint& end, bool with_event);
  Status disconnect(const Endpoint& end);
  void fail(const Endpoint& end, const Event& event);  // ends it other than by a disconnect
  void destroy(const Endpoint& end);
  void peer_moved(const Endpoint& end) override;

 private:
  Admission admit(const Arrival& arrival) const override { return listeners_.admit(arrival); }
  const Endpoint* open_request(const Arrival& arrival) override { return listeners_.open_request(arrival); }
  void report(const Endpoint& end, Event event) override;
  void rerouted(const Endpoint& end, const Resolution& found) override;
  void peer_stopped_waiting(const Endpoint& end) override { sessions_.review(end); }

  void report_failure(const Endpoint& end, const Event& event) const;

  const Contexts& contexts_;
  Ids& ids_;
  EventQueues& events_;
  Listeners& listeners_;
  Sessions& sessions_;
  SourcePorts& source_ports_;
  Handshake& handshake_;
};

}  // namespace madmux::cm
