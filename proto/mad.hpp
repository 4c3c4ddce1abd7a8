#pragma once

#include <endian.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#include "proto/gid.hpp"

namespace madmux {

constexpr size_t kMadSize = 256;

// Places in a MAD. Offsets count from its first byte; proto/cm.hpp names them. A field touches at most 8
// bytes.
struct Field {  // a big-endian number: `bits` wide, starting `skip` bits below the top of byte `offset`
  uint8_t offset;
  uint8_t bits;
  uint8_t skip = 0;
  // Where the 64-bit word that holds it starts, and its place in that word.
  constexpr size_t word() const { return std::min<size_t>(offset, kMadSize - sizeof(uint64_t)); }
  constexpr size_t shift() const { return 64 - 8 * (offset - word()) - skip - bits; }
  constexpr uint64_t mask() const { return ~uint64_t{0} >> (64 - bits); }
};
struct GidField {
  uint8_t offset;
};
struct Area {
  uint8_t offset;
  uint8_t size;
};

// One management datagram, as on the wire.
struct Mad {
  std::array<uint8_t, kMadSize> bytes{};

  uint64_t get(Field field) const { return load(field) >> field.shift() & field.mask(); }
  uint32_t get32(Field field) const { return static_cast<uint32_t>(get(field)); }
  uint16_t get16(Field field) const { return static_cast<uint16_t>(get(field)); }
  uint8_t get8(Field field) const { return static_cast<uint8_t>(get(field)); }
  Gid get(GidField field) const { return Gid::from_bytes(&bytes[field.offset]); }
  std::span<const uint8_t> get(Area area) const { return {&bytes[area.offset], area.size}; }

  void set(Field field, uint64_t value) {
    const uint64_t others = load(field) & ~(field.mask() << field.shift());
    const uint64_t word = htobe64(others | (value & field.mask()) << field.shift());
    std::memcpy(&bytes[field.word()], &word, sizeof word);
  }
  void set(GidField field, const Gid& gid) {
    std::copy(gid.bytes.begin(), gid.bytes.end(), &bytes[field.offset]);
  }
  // Copies as much of `data` as fits.
  void set(Area area, std::span<const uint8_t> data) {
    std::copy_n(data.begin(), std::min<size_t>(data.size(), area.size), &bytes[area.offset]);
  }

  bool operator==(const Mad&) const = default;

 private:
  uint64_t load(Field field) const {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[field.word()], sizeof word);
    return be64toh(word);
  }
};

enum class RoceVersion : uint8_t { Any, V1, V2 };

// What a port needs besides the GIDs to reach a peer. The LID and path bits matter on InfiniBand only.
struct Path {
  uint16_t lid = 0;
  uint16_t pkey_index = 0;
  uint8_t service_level = 0;
  uint8_t path_bits = 0;
  RoceVersion roce = RoceVersion::Any;  // which GID table entry to send from; Any takes the first
  bool global = false;                  // InfiniBand: send with a GRH
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;  // 0 if unknown. On RoCE the kernel puts in the route's, both ways
  uint32_t flow_label = 0;
  uint32_t netdev = 0;  // the index of the local GID table entry's netdev; 0 for any

  bool operator==(const Path&) const = default;
};

// A MAD with its addresses. From an InfiniBand peer that sent no GRH, both GIDs are zero.
struct Envelope {
  Gid source{};
  Gid destination{};
  Path path{};  // to or from the peer
  Mad mad{};
};

}  // namespace madmux
