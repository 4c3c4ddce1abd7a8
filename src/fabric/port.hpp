#pragma once

#include <memory>

#include "proto/cm.hpp"
#include "src/base/result.hpp"
#include "src/core/common/ports.hpp"
#include "src/core/common/reason.hpp"

namespace madmux {

// One thread's way onto the fabric.
class Transmitter {
 public:
  virtual ~Transmitter() = default;
  virtual Refusal send(const Envelope& envelope) = 0;  // may block
  // The same, but it gives nothing where it knows that it would have to wait. It may still block.
  virtual std::optional<Refusal> try_send(const Envelope& envelope) {
    return std::make_optional(send(envelope));
  }
};

// An open port, real or simulated. The worker receives, senders transmit, and the main thread queries.
class Port {
 public:
  enum class Reception { Mad, Nothing, BadLength, NoAddress, Gone };

  virtual ~Port() = default;
  virtual int receive_fd() const = 0;
  virtual Reception receive(Envelope& envelope) = 0;  // never blocks

  virtual std::unique_ptr<Transmitter> open_transmitter() = 0;  // null if it cannot be had now
  virtual size_t max_transmitters() const = 0;
  virtual void interrupt_transmitters() {}  // for good: the port is closing

  // Reading the GID table is slow, so it is done on request.
  virtual Result<PortInfo> query(bool reread_gids) = 0;
};

}  // namespace madmux
