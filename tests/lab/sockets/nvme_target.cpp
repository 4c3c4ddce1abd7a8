// The least NVMe over Fabrics target that Linux's nvme-rdma will use: one namespace in memory.
//   lab-nvme-target ADDRESS PORT COMMANDS
// The listener reads each queue's Connect command, which names its controller, and passes the queue to that
// controller's process. After every COMMANDS reads and writes, that process has a newly executed one take
// over. The offsets are those of the NVMe Base Specification and its RDMA transport.

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <vector>

#include "tests/lab/sockets/common.hpp"

namespace madmux::lab {
namespace {

constexpr uint64_t kBlockBytes = 512, kDiskBytes = 16 << 20, kTransferBytesMax = 128 << 10;
constexpr uint16_t kQueueDepth = 64, kInvalidOpcode = 0x4001, kInvalidField = 0x4002;
constexpr std::string_view kSubsystem = "nqn.2027-01.org.example:madmux";
enum Opcode : uint8_t {
  kFlush,
  kWrite,
  kRead,
  kGetLogPage = 2,
  kIdentify = 6,
  kSetFeatures = 9,
  kKeepAlive = 0x18,
  kFabrics = 0x7f
};
enum FabricsType : uint8_t { kPropertySet, kConnect, kPropertyGet = 4 };

struct Capsule {
  std::array<uint8_t, 64> bytes{};

  template <typename Number>
  Number at(size_t offset) const {
    return value_of<Number>(ByteView(bytes).subspan(offset));
  }
  madmux_buffer buffer() const { return {at<uint64_t>(24), at<uint32_t>(35), at<uint32_t>(32) & 0xffffff}; }
  bool asks_to_invalidate() const { return bytes[39] == 0x4f; }
};

struct Outcome {
  uint16_t status = 0;
  uint64_t result = 0;
};

struct Queue {
  Queue(Socket connection, uint32_t number)
      : socket(std::move(connection)), region(socket.get(), kTransferBytesMax), id(number) {}

  bool receive(Capsule& command) const { return socket.recv(command.bytes.data(), command.bytes.size()) > 0; }
  void put(size_t offset, ByteView bytes) const { std::ranges::copy(bytes, region.data() + offset); }

  void move_data(const Capsule& command, bool to_host) const {
    const madmux_buffer buffer = command.buffer();
    const madmux_transfer transfer{0, 0, &buffer, 1, 0, 0, 0};
    to_host ? socket.write(region, transfer) : socket.read(region, transfer);
    region.wait();
  }

  void respond(const Capsule& command, Outcome outcome) const {
    const struct {
      uint64_t result;
      uint16_t head, queue, command, status;
    } completion{outcome.result, 0, static_cast<uint16_t>(id), command.at<uint16_t>(2),
                 static_cast<uint16_t>(outcome.status << 1)};
    socket.send(&completion, sizeof completion,
                {command.asks_to_invalidate() ? MADMUX_INVALIDATE : 0, command.buffer().key, 0, 0});
  }

  Socket socket;
  Region region;
  uint32_t id;
};

// All that a controller's next process needs. It is passed as arguments, followed by each queue's descriptor
// and ID.
struct State {
  int inbox, disk, controller, commands_per_process, configuration;
};

void execute_controller(const State& state, const std::vector<Queue>& queues) {
  const pid_t child = ::fork();
  require(child >= 0, "fork");
  if (child > 0) return;
  std::vector<std::string> words{"lab-nvme-target", "controller"};
  const auto keep = [](int fd) { return ::fcntl(fd, F_SETFD, 0), fd; };
  for (const int number : {keep(state.inbox), keep(state.disk), state.controller, state.commands_per_process,
                           state.configuration})
    words.push_back(std::to_string(number));
  for (const Queue& queue : queues)
    words.insert(words.end(), {std::to_string(keep(queue.socket.get())), std::to_string(queue.id)});
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  ::execv("/proc/self/exe", arguments.data());
  ::_exit(127);
}

class Controller {
 public:
  explicit Controller(const std::vector<int>& numbers)
      : state_{numbers.at(0), numbers.at(1), numbers.at(2), numbers.at(3), numbers.at(4)} {
    for (size_t i = 5; i < numbers.size(); i += 2)
      queues_.emplace_back(Socket(numbers[i]), numbers.at(i + 1));
  }

  void run() {
    while (served_ < state_.commands_per_process) {
      std::vector<pollfd> watched{{state_.inbox, POLLIN, 0}};
      for (const Queue& queue : queues_) watched.push_back({queue.socket.get(), POLLIN, 0});
      require(::poll(watched.data(), watched.size(), -1) > 0, "poll");
      for (size_t i = 0; i < queues_.size(); ++i) {
        if (!watched[i + 1].revents || serve(queues_[i])) continue;
        std::cout << "queue " << queues_[i].id << " is disconnected" << std::endl;
        queues_.erase(queues_.begin() + static_cast<ptrdiff_t>(i));
        if (queues_.empty()) return;
        break;
      }
      if (uint32_t id = 0; watched[0].revents) {
        Socket socket = take_socket(state_.inbox, &id);
        queues_.emplace_back(std::move(socket), id);
        std::cout << "queue " << id << " has reached controller " << state_.controller << std::endl;
      }
    }
    std::cout << "pid " << ::getpid() << " is replaced; it has invalidated " << invalidated_ << " keys"
              << std::endl;
    execute_controller(state_, queues_);
  }

 private:
  bool serve(const Queue& queue) {
    Capsule command;
    if (!queue.receive(command)) return false;
    queue.respond(command, queue.id == 0 ? administer(queue, command) : do_io(queue, command));
    invalidated_ += command.asks_to_invalidate();
    return true;
  }

  Outcome do_io(const Queue& queue, const Capsule& command) {
    const uint8_t opcode = command.bytes[0];
    if (opcode != kRead && opcode != kWrite) return {opcode == kFlush ? uint16_t{0} : kInvalidOpcode};
    const auto offset = static_cast<off_t>(command.at<uint64_t>(40) * kBlockBytes);
    const ssize_t length = command.buffer().length;
    if (length > static_cast<ssize_t>(kTransferBytesMax)) return {kInvalidField};
    if (opcode == kRead)
      require(::pread(state_.disk, queue.region.data(), length, offset) == length, "pread");
    queue.move_data(command, opcode == kRead);
    if (opcode == kWrite)
      require(::pwrite(state_.disk, queue.region.data(), length, offset) == length, "pwrite");
    ++served_;
    return {};
  }

  Outcome administer(const Queue& queue, const Capsule& command) {
    switch (command.bytes[0]) {
      case kFabrics: return access_property(command);
      case kGetLogPage: return send_empty_page(queue, command);
      case kIdentify: return identify(queue, command);
      case kSetFeatures: return {0, command.at<uint32_t>(44)};  // as many queues as it asks for
      case kKeepAlive: return {};
      default: return {kInvalidOpcode};
    }
  }

  Outcome access_property(const Capsule& command) {
    constexpr uint32_t kCapabilities = 0, kVersion = 8, kConfiguration = 0x14, kStatus = 0x1c;
    const auto property = command.at<uint32_t>(44);
    if (command.bytes[4] == kPropertySet && property == kConfiguration)
      state_.configuration = command.at<int>(48);
    const auto configuration = static_cast<uint32_t>(state_.configuration);
    switch (property) {
      case kCapabilities: return {0, uint64_t{1} << 37 | 60 << 24 | (kQueueDepth - 1)};
      case kVersion: return {0, 0x10300};
      case kConfiguration: return {0, configuration};
      case kStatus: return {0, (configuration & 1) | ((configuration & 0xc000) ? 8 : 0)};  // ready; shut down
      default: return {kInvalidField};
    }
  }

  static Outcome send_empty_page(const Queue& queue, const Capsule& command) {
    std::fill_n(queue.region.data(), queue.region.size(), 0);
    queue.move_data(command, true);
    return {};
  }

  Outcome identify(const Queue& queue, const Capsule& command) const {
    constexpr uint8_t kNamespace = 0, kController = 1, kNamespaceList = 2;
    std::fill_n(queue.region.data(), 4096, 0);
    if (const uint8_t what = command.bytes[40]; what == kNamespace) {
      for (const size_t size_field : {0, 8, 16}) queue.put(size_field, bytes_of(kDiskBytes / kBlockBytes));
      queue.put(130, bytes_of(uint8_t{9}));  // LBADS
    } else if (what == kController) {
      queue.put(24, view_of("madmux"));                                   // MN
      queue.put(77, bytes_of(uint8_t{5}));                                // MDTS
      queue.put(78, bytes_of(static_cast<uint16_t>(state_.controller)));  // CNTLID
      queue.put(320, bytes_of(uint16_t{10}));                             // KAS
      queue.put(512, bytes_of(uint16_t{0x4466}));                         // SQES and CQES
      queue.put(514, bytes_of(kQueueDepth));                              // MAXCMD
      queue.put(516, bytes_of(1));                                        // NN
      queue.put(536, bytes_of(5));                                        // SGLS: keyed
      queue.put(768, view_of(kSubsystem));
      queue.put(1792, bytes_of(std::array{4, 1}));  // IOCCSZ and IORCSZ: no data in capsules
    } else if (what == kNamespaceList) {
      queue.put(0, bytes_of(1));
    }
    queue.move_data(command, true);
    return {};
  }

  State state_;
  std::vector<Queue> queues_;
  int served_ = 0, invalidated_ = 0;
};

// Reads a new queue's first command, answers it, and gives the queue to its controller. Queue 0 gets a new
// one.
void route(Queue queue, State fresh, std::vector<UniqueFd>& controllers) {
  Capsule command;
  if (!queue.receive(command) || command.bytes[0] != kFabrics || command.bytes[4] != kConnect) return;
  queue.move_data(command, false);
  queue.id = command.at<uint16_t>(42);
  size_t controller = value_of<uint16_t>({queue.region.data() + 16, 2});
  if (queue.id == 0) {
    LocalPair inbox;
    controllers.push_back(std::move(inbox.near));
    controller = controllers.size();
    fresh.inbox = inbox.far.get();
    fresh.controller = static_cast<int>(controller);
    execute_controller(fresh, {});
  }
  queue.respond(command, {0, controller});
  pass_socket(controllers.at(controller - 1).get(), queue.socket.get(), queue.id);
}

// Linux connects all its I/O queues before it sends a command on any.
[[noreturn]] void serve_connects(const madmux_socket_address& address, int commands_per_process) {
  const UniqueFd disk(::memfd_create("disk", 0));
  require(::ftruncate(disk.get(), kDiskBytes) == 0, "ftruncate");
  const Socket listener = Socket::listen(address.any, {64, kQueueDepth, 0, 0, {}});
  std::cout << "listening" << std::endl;
  std::vector<UniqueFd> controllers;
  for (std::vector<pollfd> watched{{listener.get(), POLLIN, 0}};;) {
    require(::poll(watched.data(), watched.size(), -1) > 0, "poll");
    const auto ready = std::ranges::find_if(watched, &pollfd::revents);
    if (ready->fd == listener.get()) {
      Socket request = listener.next();
      request.accept(text_of(bytes_of(std::array<uint16_t, 16>{0, kQueueDepth})));
      watched.push_back({request.release(), POLLIN, 0});
    } else {
      route({Socket(ready->fd), 0}, {-1, disk.get(), 0, commands_per_process, 0}, controllers);
      watched.erase(ready);
    }
  }
}

}  // namespace
}  // namespace madmux::lab

int main(int argc, char** argv) {
  using namespace madmux::lab;
  if (argc < 4) return 2;
  if (argv[1] != std::string_view("controller"))
    serve_connects(address_of(argv[1], std::stoi(argv[2])), std::stoi(argv[3]));
  std::vector<int> numbers(argc - 2);
  std::transform(argv + 2, argv + argc, numbers.begin(), [](const char* word) { return std::stoi(word); });
  Controller(numbers).run();
}
