#pragma once

#include <deque>
#include <map>
#include <vector>

#include "proto/proxy.hpp"
#include "src/base/unique_fd.hpp"
#include "src/proxy/verbs.hpp"

namespace madmux::proxy {

// Bytes taken from a connection's allowance, and given back with this object.
class Pinned {
 public:
  Pinned(uint64_t& allowance, uint64_t bytes);
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  ~Pinned() { allowance_ += bytes_; }

 private:
  uint64_t& allowance_;
  uint64_t bytes_;
};

// An owner's memory. Transfers share it, so it outlasts its owner until they are done.
struct RegionMemory {
  RegionMemory(uint64_t& allowance, ibv_pd* pd, int memfd, uint64_t size, unsigned access)
      : pinned(allowance, size), mapping(size, memfd), mr(register_memory(pd, mapping.bytes(), access)) {}

  Pinned pinned;
  Mapping mapping;
  Owned<ibv_mr> mr;
};

// A connection's regions, each under the cookie of the socket that its owner holds. Only a command that
// carries that socket can use a region, and the region ends when the socket's last copy is closed.
class Regions {
 public:
  Regions(ibv_pd* pd, const madmux_socket_info& info);

  // A command that fails gets a completion with the error. These throw only for one that no library sends.
  void add(const Command& command, UniqueFd socket);
  void offer(uint64_t cookie, const Command& command);
  void withdraw(uint64_t cookie, const Command& command);
  bool has_room_for(const Command& command) const;
  std::shared_ptr<const RegionMemory> memory(uint64_t cookie) { return find(cookie).memory; }

  void complete(uint64_t cookie, const madmux_completion& completion);
  // Whether the owners have left more completions uncollected than they may.
  bool is_overrun() const;

  // Appends what to wait for. handle() takes those same entries, with their results.
  void watch(std::vector<pollfd>& watched) const;
  void handle(std::span<const pollfd> watched);
  // Once the QP is gone: closes each region that has no completion left to send. True if none remains.
  bool close_finished();

 private:
  struct Offer {
    Offer(uint64_t& allowance, ibv_pd* pd, std::span<uint8_t> bytes, unsigned access);
    Pinned pinned;
    Owned<ibv_mr> mr;
  };
  struct Entry {
    UniqueFd socket;
    std::shared_ptr<const RegionMemory> memory;
    std::map<uint32_t, std::unique_ptr<Offer>> offers;  // by key
    std::deque<madmux_completion> unsent;

    void flush();
  };

  Entry& find(uint64_t cookie);
  void remove_abandoned();

  ibv_pd* pd_;
  unsigned access_;
  uint64_t allowance_bytes_;
  std::map<uint64_t, Entry> entries_;
};

}  // namespace madmux::proxy
