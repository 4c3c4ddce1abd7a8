#pragma once

#include "src/core/programs/handshake.hpp"
#include "src/core/programs/source_ports.hpp"

namespace madmux::cm {

// Takes an ID from its making to the point where it can listen or connect. Every argument may be hostile.
class IdSetup {
 public:
  IdSetup(const PortTable& ports, Contexts& contexts, Ids& ids, Bindings& bindings, SourcePorts& source_ports,
          Network& network, const Handshake& handshake, const Numbers& numbers, const Instant& now)
      : ports_(ports),
        contexts_(contexts),
        ids_(ids),
        bindings_(bindings),
        source_ports_(source_ports),
        network_(network),
        handshake_(handshake),
        numbers_(numbers),
        now_(now) {}

  // `created` comes in as 0, or as a number that was set aside for the owner.
  Status create(ClientId owner, uint16_t port_space, uint32_t qp_type, const Options& options, Id& created);
  Status set_option(const Endpoint& end, const library::SetOption& wish);
  Status bind(const Endpoint& end, const library::BindBody& wish, bool without_privilege = false);
  Status bind_if_idle(const Endpoint& end);  // to 0.0.0.0 and a free port
  Status resolve(const Endpoint& end, const library::ResolveBody& wish);

 private:
  Status change_option(Endpoint& end, uint32_t option, uint64_t value) const;
  Status claim_service(const Endpoint& end, Resolution& way, bool picks, bool without_privilege = false);
  Status try_service(const Endpoint& end, const Resolution& way, bool is_picked);
  Status check_namespace(const Endpoint& end, PortId port);
  Status refuse_address(const Endpoint& end, const Gid& gid, Status otherwise);
  void complete_path(const Endpoint& end, const library::ResolveBody& wish, Resolution& found) const;

  const PortTable& ports_;
  Contexts& contexts_;
  Ids& ids_;
  Bindings& bindings_;
  SourcePorts& source_ports_;
  Network& network_;
  const Handshake& handshake_;
  const Numbers& numbers_;
  const Instant& now_;
};

}  // namespace madmux::cm
