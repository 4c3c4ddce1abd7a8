#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace madmux {

// Why a MAD went nowhere, or a client's request was refused. The names are promised to operators.
enum class Reason : uint8_t {
  BadFrame,
  BadLength,
  NotCm,
  InvalidGid,
  GidNotOwned,
  GidTaken,
  GidForbidden,
  GidOfHost,
  GidLimit,
  GuidInUse,
  NoDestination,
  AddressMismatch,
  UnknownConnection,
  WrongPeer,
  WrongState,
  ConnectionLimit,
  PeerLimit,
  PortLimit,
  RefusalRate,
  OwnerAway,
  BacklogFull,
  ClientQueueFull,
  ClientGone,
  SendQueueFull,
  SourceGidMissing,
  PeerUnreachable,
  PortDown,
  SendFailed,
  UserForbidden,
  ClientLimit,
  OutOfMemory,
  ForeignAddress,
  ForeignQp,
  PrivilegedPort,
  NoListener,
  KernelRefused,
};
constexpr size_t kReasonCount = static_cast<size_t>(Reason::KernelRefused) + 1;

std::string_view name_of(Reason reason);  // "gid_not_owned"
std::string_view explain(Reason reason);  // the cause and the remedy

// Nothing if all went well, or else the reason.
using Refusal = std::optional<Reason>;

}  // namespace madmux
