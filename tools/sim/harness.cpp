#include "tools/sim/harness.hpp"

#include <fcntl.h>

#include "src/base/result.hpp"
#include "tools/ctl/pcap.hpp"

namespace madmux::sim {

Harness::Harness(const Settings& given) : settings(given) {
  if (!settings.wire_socket.empty()) fabric = Fabric::on_wire(settings.wire_socket, settings.timeout);
  if (!settings.device.empty()) fabric = Fabric::on_port(settings.device, settings.port);
  scheduler.set_fabric(fabric.get());
  if (settings.capture_file.empty()) return;
  // Private data may hold secrets, so a new file is its owner's alone.
  const int fd = ::open(settings.capture_file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (fd >= 0) capture_.reset(::fdopen(fd, "w"));
  write(ctl::pcap_file_header());
}

void Harness::write(const std::string& bytes) {
  if (!capture_ || std::fwrite(bytes.data(), bytes.size(), 1, capture_.get()) != 1 ||
      std::fflush(capture_.get()) != 0) {
    throw std::runtime_error(
        fmt::format("cannot write {}: {}; choose another file", settings.capture_file, errno_text()));
  }
}

void Harness::record(const Envelope& envelope) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  write(ctl::pcap_packet(envelope, now / std::chrono::microseconds(1)));
}

}  // namespace madmux::sim
