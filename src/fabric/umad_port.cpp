#include "src/fabric/umad_port.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <poll.h>

#include <cstring>
#include <thread>

#include "src/base/text.hpp"
#include "src/fabric/gid_table.hpp"
#include "src/fabric/kernel_release.hpp"

namespace madmux {
namespace {

// Enough for every peer that a dead switch hides to block a thread of its own.
constexpr size_t kMaxTransmitters = 512;

// The 64-byte form of the header, which umad_open_port() selects, and one MAD.
struct UmadBuffer {
  alignas(ib_user_mad_t) std::array<uint8_t, sizeof(ib_user_mad_t) + kMadSize> bytes{};

  ib_user_mad_t* header() { return reinterpret_cast<ib_user_mad_t*>(bytes.data()); }
  uint8_t* mad() { return &bytes[sizeof(ib_user_mad_t)]; }
};

// Empty on failure, with the cause in errno.
UniqueFd open_device(const std::string& device, unsigned number) {
  // libibumad keeps process-wide state, and senders open at the same time.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const int fd = umad_open_port(device.c_str(), static_cast<int>(number));
  if (fd < 0 && fd != -EIO) errno = -fd;
  if (fd >= 0) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  return UniqueFd(fd);
}

// An agent that claims no method conflicts with nobody, and can still send.
int register_agent(int fd, bool receives) {
  std::array<long, 16 / sizeof(long)> methods{};
  methods[0] = 1L << header::kSendMethod;
  return umad_register(fd, header::kCmClass, header::kCmClassVersion, 0, receives ? methods.data() : nullptr);
}

class UmadTransmitter : public Transmitter {
 public:
  UmadTransmitter(UniqueFd fd, int agent, LinkLayer link_layer, GidTable& gids)
      : fd_(std::move(fd)), agent_(agent), link_layer_(link_layer), gids_(gids) {}

  Refusal send(const Envelope& envelope) override {
    UmadBuffer buffer;
    ib_mad_addr_t& address = buffer.header()->addr;
    address = umad_address_for(envelope, link_layer_);
    if (address.grh_present) {
      const auto found = gids_.find(envelope.source, envelope.path.roce, envelope.path.netdev);
      if (!found) return Reason::SendFailed;
      const auto& slot = *found;
      if (!slot) return Reason::SourceGidMissing;
      address.gid_index = slot->index;
    }
    std::memcpy(buffer.mad(), envelope.mad.bytes.data(), kMadSize);

    // The kernel refuses a TID that is still pending on this descriptor, and a handshake's messages share
    // theirs. That clears with the earlier send's completion.
    using namespace std::chrono_literals;
    for (auto pause = 50us;; pause *= 4) {
      if (umad_send(fd_.get(), agent_, buffer.header(), kMadSize, 0, 0) == 0) return {};
      if (errno != EINVAL || pause > 20ms) return reason_for(errno);
      std::this_thread::sleep_for(pause);
    }
  }

 private:
  static Reason reason_for(int error) {
    switch (error) {
      case ETIMEDOUT:
      case EHOSTUNREACH:
      case ENETUNREACH: return Reason::PeerUnreachable;
      case ENODATA: return Reason::SourceGidMissing;
      case EIO:
      case ENODEV:
      case ENETDOWN: return Reason::PortDown;
      default: return Reason::SendFailed;
    }
  }

  UniqueFd fd_;
  int agent_;
  LinkLayer link_layer_;
  GidTable& gids_;
};

class UmadPort : public Port {
 public:
  UmadPort(const PortInfo& info, UniqueFd fd)
      : device_(info.device),
        number_(info.number),
        link_layer_(info.link_layer),
        can_flush_(info.can_flush),
        fd_(std::move(fd)),
        gids_(device_, number_, link_layer_) {}

  int receive_fd() const override { return fd_.get(); }

  Reception receive(Envelope& envelope) override {
    UmadBuffer buffer;
    int length = kMadSize;
    if (const int result = umad_recv(fd_.get(), buffer.header(), &length, 0); result < 0) {
      return result == -EAGAIN || result == -EINTR ? Reception::Nothing : Reception::Gone;
    }
    if (length != kMadSize || buffer.header()->status != 0) return Reception::BadLength;
    std::memcpy(envelope.mad.bytes.data(), buffer.mad(), kMadSize);
    const ib_mad_addr_t& address = buffer.header()->addr;
    read_umad_address(address, envelope);
    if (!address.grh_present) return Reception::Mad;
    const auto slot = gids_.at(address.gid_index, envelope.mad).value_or(std::nullopt);
    if (!slot) return Reception::NoAddress;
    envelope.destination = slot->gid;
    envelope.path.roce = slot->roce;
    envelope.path.netdev = slot->netdev;
    return Reception::Mad;
  }

  // A blocked write holds its descriptor's lock, so each sender has a descriptor of its own.
  std::unique_ptr<Transmitter> open_transmitter() override {
    UniqueFd fd = open_device(device_, number_);
    const int agent = fd ? register_agent(fd.get(), false) : -1;
    if (agent < 0) return nullptr;
    return std::make_unique<UmadTransmitter>(std::move(fd), agent, link_layer_, gids_);
  }
  size_t max_transmitters() const override { return kMaxTransmitters; }

  Result<PortInfo> query(bool reread_gids) override {
    if (const auto read = reread_gids ? gids_.reread() : Result<>{}; !read)
      return tl::unexpected(read.error());
    auto info = read_port_info(device_, number_);
    if (!info) return info;
    info->link_layer = link_layer_;
    info->open = true;
    info->packet_lifetime = packet_lifetime_;
    info->can_flush = can_flush_;
    gids_.describe(*info);
    return info;
  }

 private:
  const std::string device_;
  const unsigned number_;
  const LinkLayer link_layer_;
  const bool can_flush_;
  const uint8_t packet_lifetime_ = roce_packet_lifetime(running_kernel_release());
  UniqueFd fd_;
  GidTable gids_;
};

// Done before libibumad is asked anything: it would remember a missing ib_umad for the life of the process.
Result<> check_device(const std::string& device) {
  const bool has_umad = read_small_file(IB_UMAD_ABI_DIR "/" IB_UMAD_ABI_FILE).has_value();
  const auto listed = list_rdma_devices();
  if (!listed) return tl::unexpected(listed.error());
  const std::vector<std::string>& devices = *listed;
  if (devices.empty()) {
    return fail(
        "no such device: {}; this host has no RDMA devices. Load the adapter's driver{}, add Soft-RoCE "
        "with 'rdma link add rxe0 type rxe netdev NETDEV', or try --simulate",
        device, has_umad ? "" : " and ib_umad");
  }
  if (std::find(devices.begin(), devices.end(), device) == devices.end()) {
    return fail("no such device: {}; give -d one of: {}", device, fmt::join(devices, ", "));
  }
  if (!has_umad) return fail("ib_umad is not loaded; run 'modprobe ib_umad'");
  return {};
}

Result<unsigned> choose_port(const std::string& device, unsigned number) {
  const auto listed = list_rdma_ports(device);
  if (!listed) return tl::unexpected(listed.error());
  const std::vector<unsigned>& numbers = *listed;
  if (umad_port_t chosen{}; number == 0 && umad_get_port(device.c_str(), 0, &chosen) == 0) {
    number = static_cast<unsigned>(chosen.portnum);
    umad_release_port(&chosen);
  }
  if (std::find(numbers.begin(), numbers.end(), number) != numbers.end()) return number;
  return fail("{} has no usable port {}; give -p one of: {}", device, number, fmt::join(numbers, ", "));
}

tl::unexpected<Error> explain_registration(int error, const std::string& port) {
  if (error != EINVAL) {
    return fail("cannot register as the CM agent of {}: {}; the port must be InfiniBand or RoCE", port,
                errno_text(error));
  }
  if (::access("/sys/module/ib_cm", F_OK) == 0) {
    return fail(
        "the CM class of {} is taken: ib_cm holds the port, unless another multiplexer does. Unload it "
        "('modprobe -r rdma_ucm rdma_cm ib_cm', after what uses them), and load it again once madmuxd runs",
        port);
  }
  return fail(
      "the CM class of {} is taken: another instance of madmuxd or rdmacm-mux is running; stop it first",
      port);
}

bool is_alive(const UniqueFd& fd) {
  pollfd state{fd.get(), 0, 0};
  return fd && ::poll(&state, 1, 0) == 0;
}

}  // namespace

ib_mad_addr_t umad_address_for(const Envelope& envelope, LinkLayer link_layer) {
  const Path& path = envelope.path;
  ib_mad_addr_t address{};
  address.qpn = htobe32(1);
  address.pkey_index = path.pkey_index;
  address.sl = path.service_level;
  if (link_layer == LinkLayer::InfiniBand) {
    address.lid = htobe16(path.lid);
    address.path_bits = path.path_bits;
    if (!path.global) return address;
  }
  address.grh_present = 1;
  address.hop_limit = path.hop_limit != 0 ? path.hop_limit : UINT8_MAX;
  address.traffic_class = path.traffic_class;
  address.flow_label = htobe32(path.flow_label);
  std::memcpy(address.gid, envelope.destination.bytes.data(), sizeof address.gid);
  return address;
}

void read_umad_address(const ib_mad_addr_t& address, Envelope& envelope) {
  envelope.path = {.lid = be16toh(address.lid),
                   .pkey_index = address.pkey_index,
                   .service_level = address.sl,
                   .path_bits = address.path_bits,
                   .global = address.grh_present != 0,
                   .traffic_class = address.traffic_class,
                   .hop_limit = address.hop_limit,
                   .flow_label = be32toh(address.flow_label)};
  envelope.source = address.grh_present ? Gid::from_bytes(address.gid) : Gid{};
  envelope.destination = {};
}

Error explain_unopened_umad(const std::string& device, unsigned number, int error, const std::string& sysfs) {
  const auto because = [&](const std::string& cause) {
    return Error{fmt::format("cannot open the umad device of {} port {}: {}", device, number, cause)};
  };
  const auto nodes = list_umad_nodes(sysfs);
  if (!nodes) return nodes.error();
  const auto node = std::ranges::find_if(
      *nodes, [&](const UmadNode& one) { return one.device == device && one.port == number; });
  if (node == nodes->end()) return because("it has none, as an iWARP port has not; leave this port out");
  // These two are how libibumad says that it has not found the port.
  const bool overlooked = error == EINVAL || error == ENODEV;
  if (overlooked && device.size() >= UMAD_CA_NAME_LEN) {
    return because(
        fmt::format("this libibumad takes names of {} characters at most; use 'rdma dev set {} name NAME'",
                    UMAD_CA_NAME_LEN - 1, device));
  }
  if (overlooked && node->number >= UMAD_MAX_PORTS) {
    return because(
        fmt::format("it is umad{}, and this libibumad knows only the first {}; upgrade rdma-core, or make "
                    "fewer functions",
                    node->number, UMAD_MAX_PORTS));
  }
  return because(fmt::format("{}; check /dev/infiniband/umad{}", errno_text(error), node->number));
}

Result<std::shared_ptr<Port>> open_umad_port(const std::string& device, unsigned number, UniqueFd& kept) {
  const auto chosen = check_device(device).and_then([&] { return choose_port(device, number); });
  if (!chosen) return tl::unexpected(chosen.error());
  const std::string name = fmt::format("{} port {}", device, *chosen);
  auto info = read_port_info(device, *chosen);
  if (!info) return tl::unexpected(info.error());
  const auto can_flush = device_can_flush(device);
  if (!can_flush) return tl::unexpected(can_flush.error());
  info->can_flush = *can_flush;

  // Also with a kept descriptor: libibumad learns the header's size only by opening one.
  UniqueFd fd = open_device(device, *chosen);
  if (!fd && (errno == EACCES || errno == EPERM)) {
    return fail(
        "no permission to open the umad device of {}; run as root, or give this user /dev/infiniband/umad* "
        "with madmux's udev rule",
        name);
  }
  if (!fd) return tl::unexpected(explain_unopened_umad(device, *chosen, errno));
  if (is_alive(kept)) {
    std::swap(fd, kept);
  } else if (register_agent(fd.get(), true) < 0) {
    return explain_registration(errno, name);
  }
  kept.reset();
  return std::make_shared<UmadPort>(*info, std::move(fd));
}

}  // namespace madmux
