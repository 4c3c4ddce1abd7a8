#include "tools/sim/fabric.hpp"

#include "src/fabric/umad_port.hpp"

namespace madmux::sim {
namespace {

class WireFabric : public Fabric {
 public:
  WireFabric(const std::string& path, Wait timeout) : wire_(path, timeout) {}

  int fd() const override { return wire_.fd(); }
  void prepare(const std::vector<Gid>& /*sources*/) override { wire_.await_daemon(); }
  void send(const Envelope& envelope) override { wire_.send(envelope); }

 private:
  std::optional<Envelope> receive() override { return wire_.receive({}); }

  WireLink wire_;
};

class PortFabric : public Fabric {
 public:
  PortFabric(const std::string& device, unsigned number) {
    UniqueFd none;
    port_ = value_of(open_umad_port(device, number, none));
    info_ = value_of(port_->query(true));
    if (info_.link_layer != LinkLayer::Ethernet)
      throw std::runtime_error(device + " is InfiniBand, and peers have no LIDs; give a RoCE device");
    transmitter_ = port_->open_transmitter();
    if (!transmitter_) throw std::runtime_error(fmt::format("cannot send on {}: {}", device, errno_text()));
  }

  int fd() const override { return port_->receive_fd(); }

  void prepare(const std::vector<Gid>& sources) override {
    for (const Gid& gid : sources) {
      if (!info_.lists(gid)) info_ = value_of(port_->query(true));
      if (!info_.lists(gid)) throw std::runtime_error(no_such_source(gid));
    }
  }

  void send(const Envelope& envelope) override {
    Envelope addressed = envelope;
    if (addressed.path.roce == RoceVersion::Any) addressed.path.roce = RoceVersion::V2;
    const Refusal refusal = transmitter_->send(addressed);
    if (refusal == Reason::SourceGidMissing) throw std::runtime_error(no_such_source(envelope.source));
    if (refusal) {
      throw std::runtime_error(
          fmt::format("cannot send to {} on {}: {}; check the link and that the host answers ping",
                      envelope.destination.to_ip_string(), info_.device, name_of(*refusal)));
    }
  }

 private:
  template <typename T>
  static T value_of(Result<T> result) {
    if (!result) throw std::runtime_error(result.error().message);
    return std::move(*result);
  }

  std::string no_such_source(const Gid& gid) const {
    return fmt::format("{} has no GID {}; add that address to its netdev", info_.device, gid.to_ip_string());
  }

  std::optional<Envelope> receive() override {
    for (Envelope envelope;;) {
      switch (port_->receive(envelope)) {
        case Port::Reception::Mad: return envelope;
        case Port::Reception::Nothing: return std::nullopt;
        case Port::Reception::Gone: throw std::runtime_error(info_.device + " has gone");
        case Port::Reception::BadLength:
        case Port::Reception::NoAddress: break;
      }
    }
  }

  std::shared_ptr<Port> port_;
  PortInfo info_;
  std::unique_ptr<Transmitter> transmitter_;
};

}  // namespace

std::unique_ptr<Fabric> Fabric::on_wire(const std::string& path, Wait timeout) {
  return std::make_unique<WireFabric>(path, timeout);
}

std::unique_ptr<Fabric> Fabric::on_port(const std::string& device, unsigned number) {
  return std::make_unique<PortFabric>(device, number);
}

bool Fabric::drain() {
  constexpr int kMadsPerTurn = 4096;
  for (int i = 0; i < kMadsPerTurn; ++i) {
    const auto envelope = receive();
    if (!envelope) return false;
    for (const auto& take : takers) {
      if (take(*envelope)) break;
    }
  }
  return true;
}

}  // namespace madmux::sim
