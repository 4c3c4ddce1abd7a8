#include "src/core/common/failure.hpp"

#include <fmt/format.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "proto/describe.hpp"

namespace madmux {
namespace {

struct CauseText {
  std::string_view name, what, remedy;
};

constexpr std::array<CauseText, kFailureCauseCount> kCauses{{
    {"peer_not_listening", "nothing listens on that port at the peer",
     "check the port, and that the server runs"},
    {"peer_rejected", "the peer's program rejected it, or ended without answering", "see that program's log"},
    {"peer_cm_rejected", "the peer's CM rejected it",
     "check the peer's limits and the connection's parameters"},
    {"peer_gave_up", "the peer stopped waiting for an answer",
     "check that the program or guest on this host answers in time"},
    {"peer_silent", "the peer did not answer in time",
     "check that it is up, and that it has RDMA on that address"},
    {"no_path", "the peer cannot be reached",
     "check the route, and that the peer answers ARP or neighbour discovery"},
    {"client_rejected", "the program or guest on this host rejected it", "see its log"},
    {"client_gave_up",
     "the program or guest on this host ended, destroyed the ID or fell silent in the handshake",
     "see its log"},
    {"disconnect_unanswered", "the peer did not answer the DREQ", "check that it is up"},
    {"other_error", "it ended with an error", "madmuxctl trace shows at which step"},
}};

bool is_reason(uint32_t status, RejectReason reason) { return status == static_cast<uint32_t>(reason); }
bool is_status(uint32_t status, SidrStatus wanted) { return status == static_cast<uint32_t>(wanted); }

std::string detail_of(const Failure& failure) {
  const uint32_t status = failure.status;
  if (status == 0) return "";
  if (failure.cause == FailureCause::NoPath || failure.cause == FailureCause::OtherError)
    return fmt::format(" ({})", std::generic_category().message(static_cast<int>(status)));
  return failure.is_sidr ? fmt::format(" (SIDR status {}, {})", status, sidr_status_text(status))
                         : fmt::format(" (REJ {}, {})", status, reject_reason_text(status));
}

}  // namespace

std::string_view name_of(FailureCause cause) { return kCauses[static_cast<size_t>(cause)].name; }

Failure Failure::rejected_by_peer(uint32_t status, bool is_sidr) {
  using enum FailureCause;
  if (is_sidr) {
    return {is_status(status, SidrStatus::Unsupported) ? PeerNotListening
            : is_status(status, SidrStatus::Rejected)  ? PeerRejected
                                                       : PeerCmRejected,
            status, true};
  }
  return {is_reason(status, RejectReason::InvalidServiceId)  ? PeerNotListening
          : is_reason(status, RejectReason::ConsumerDefined) ? PeerRejected
          : is_reason(status, RejectReason::Timeout)         ? PeerGaveUp
                                                             : PeerCmRejected,
          status};
}

Failure Failure::rejected_by_client(uint32_t status, bool is_sidr) {
  const bool timed_out = !is_sidr && is_reason(status, RejectReason::Timeout);
  return {timed_out ? FailureCause::ClientGaveUp : FailureCause::ClientRejected, status, is_sidr};
}

Failure Failure::from_errno(uint32_t error) {
  if (error == ETIMEDOUT) return {FailureCause::PeerSilent};
  return {error == EHOSTUNREACH || error == ENETUNREACH ? FailureCause::NoPath : FailureCause::OtherError,
          error};
}

std::string explain(const Failure& failure) {
  const CauseText& text = kCauses[static_cast<size_t>(failure.cause)];
  return fmt::format("{}{}; {}", text.what, detail_of(failure), text.remedy);
}

}  // namespace madmux
