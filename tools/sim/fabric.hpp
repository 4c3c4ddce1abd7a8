#pragma once

// Where peers are: on a simulated wire, or on a real port. Scripts that run at the same time share it.

#include <functional>
#include <list>
#include <memory>

#include "tools/sim/links.hpp"

namespace madmux::sim {

class Fabric {
 public:
  static std::unique_ptr<Fabric> on_wire(const std::string& path, Wait timeout);
  // As the port's CM agent. Number 0 lets libibumad choose.
  static std::unique_ptr<Fabric> on_port(const std::string& device, unsigned number);
  virtual ~Fabric() = default;

  // It changes, and messages may be waiting while it is not readable.
  virtual int fd() const = 0;
  // These throw std::runtime_error.
  virtual void prepare(const std::vector<Gid>& sources) = 0;  // before a peer first sends from these
  virtual void send(const Envelope& envelope) = 0;
  bool drain();  // true if more may be waiting

  // An arrival is offered to each until one takes it.
  std::list<std::function<bool(const Envelope&)>> takers;

 private:
  virtual std::optional<Envelope> receive() = 0;  // never blocks
};

}  // namespace madmux::sim
