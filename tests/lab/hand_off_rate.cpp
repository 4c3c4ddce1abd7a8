// Hands a librdmacm listener to and fro between two event channels, and prints the microseconds for each.
//   lab-hand-off-rate ADDRESS PORT COUNT
#include <arpa/inet.h>
#include <madmux/rdmacm.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <string>
#include <system_error>
#include <vector>

namespace {

void require(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  sockaddr_in address{AF_INET, htons(std::stoi(words.at(1))), {}, {}};
  require(inet_pton(AF_INET, words.at(0).c_str(), &address.sin_addr) == 1, "inet_pton");
  const int count = std::stoi(words.at(2));
  const std::array channels{rdma_create_event_channel(), rdma_create_event_channel()};
  rdma_cm_id* id = nullptr;
  require(channels[0] && channels[1] && rdma_create_id(channels[0], &id, nullptr, RDMA_PS_TCP) == 0,
          "rdma_create_id");
  require(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)) == 0 && rdma_listen(id, 0) == 0,
          "rdma_listen");

  const auto start = std::chrono::steady_clock::now();
  for (int done = 1; done <= count; ++done) {
    const int fd = madmux_rdma_export(id);
    require(fd >= 0 && rdma_destroy_id(id) == 0, "madmux_rdma_export");
    require(madmux_rdma_import(channels.at(done % 2), fd, &id, nullptr) == 0, "madmux_rdma_import");
    close(fd);
  }
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  std::printf("%.0f\n", time.count() / count);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "lab-hand-off-rate: %s\n", error.what());
  return 1;
}
