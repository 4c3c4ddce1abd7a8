// close-and-bind ADDRESS PORT ROUNDS: closes a listening libmadmux context, and at once binds its port
// through the kernel's CM.

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include <cstdio>
#include <madmux/madmux.hpp>
#include <string>

int main(int argc, char** argv) try {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  if (argc != 4 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1) return 2;
  address.sin_port = htons(static_cast<uint16_t>(std::stoi(argv[2])));
  auto* local = reinterpret_cast<sockaddr*>(&address);
  for (int round = 0; round < std::stoi(argv[3]); ++round) {
    rdma_cm_id* heir = nullptr;
    if (rdma_create_id(nullptr, &heir, nullptr, RDMA_PS_TCP) != 0) return 1;
    {
      madmux::Context context;
      madmux::Id listener = context.create();
      madmux_bind_params params{};
      params.local = local;
      listener.bind(params);
      listener.listen();
      listener.release();
    }
    if (rdma_bind_addr(heir, local) != 0) {
      std::perror(("rdma_bind_addr in round " + std::to_string(round)).c_str());
      return 1;
    }
    rdma_destroy_id(heir);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
