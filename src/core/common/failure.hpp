#pragma once

// Why a connection attempt ended badly. A Reason says why madmux refused something; these are what the two
// ends and the network did.

#include <sys/types.h>

#include <string>

#include "proto/gid.hpp"
#include "src/core/common/reason.hpp"
#include "src/core/common/types.hpp"

namespace madmux {

// The names are promised to operators.
enum class FailureCause : uint8_t {
  PeerNotListening,
  PeerRejected,
  PeerCmRejected,
  PeerGaveUp,
  PeerSilent,
  NoPath,
  ClientRejected,
  ClientGaveUp,
  DisconnectUnanswered,
  OtherError,
};
constexpr size_t kFailureCauseCount = static_cast<size_t>(FailureCause::OtherError) + 1;
std::string_view name_of(FailureCause cause);  // "peer_rejected"

struct Failure {
  FailureCause cause{};
  uint32_t status = 0;  // a REJ's reason or a SIDR_REP's status if there was one, or else an errno, or 0
  bool is_sidr = false;

  static Failure rejected_by_peer(uint32_t status, bool is_sidr);
  static Failure rejected_by_client(uint32_t status, bool is_sidr);
  static Failure from_errno(uint32_t error);
  bool is_clients_choice() const {
    return cause == FailureCause::ClientRejected || cause == FailureCause::ClientGaveUp;
  }
  auto operator<=>(const Failure&) const = default;
};
std::string explain(const Failure& failure);  // the cause and the remedy

// One client's end of a connection.
struct Attempt {
  PortId port = 0;
  Gid local{}, peer{};
  uint64_t service_id = 0;
  bool passive = false;
  ClientId client = kNoClient;
  pid_t pid = 0;
};

}  // namespace madmux
