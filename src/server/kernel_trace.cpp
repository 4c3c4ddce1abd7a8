#include "src/server/kernel_trace.hpp"

#include "proto/describe.hpp"
#include "src/base/result.hpp"

namespace madmux {
namespace {

// As librdmacm names them, in the order of kernel::Verb and of CmEventType.
constexpr std::array kCalls{"migrate_id",   "query",         "query",      "bind_addr", "listen",
                            "resolve_addr", "resolve_route", "connect",    "accept",    "establish",
                            "notify",       "reject",        "disconnect", "destroy_id"};
constexpr std::array kEvents{"ADDR_RESOLVED",   "ADDR_ERROR",       "ROUTE_RESOLVED", "ROUTE_ERROR",
                             "CONNECT_REQUEST", "CONNECT_RESPONSE", "CONNECT_ERROR",  "UNREACHABLE",
                             "REJECTED",        "ESTABLISHED",      "DISCONNECTED",   "DEVICE_REMOVAL",
                             "MULTICAST_JOIN",  "MULTICAST_ERROR",  "ADDR_CHANGE",    "TIMEWAIT_EXIT"};

std::string name_in(const auto& names, auto value) {
  const auto index = static_cast<size_t>(value);
  return index < names.size() ? names[index] : std::to_string(index);
}

// The number is the same for all steps of one kernel ID.
KernelStep step_of(const Core& core, kernel::Key key, KernelStep::Kind kind, const std::string& name) {
  KernelStep step{kind, fmt::format("{} id={}", name, key)};
  if (const kernel::Claim* claim = core.kernel().claims().find(key)) {
    step.local = claim->place.gid;
    step.text += " service=" + describe_service(claim->place.service_id);
  } else if (const cm::Endpoint* end = core.programs().ids.find(key); end && end->port != cm::kNoPort) {
    step.port = end->port;
    step.local = end->source_gid();
    step.peer = end->destination_gid();
    step.client = end->charge.account().client;
    step.text += " service=" + describe_service(end->service_id);
  }
  return step;
}

}  // namespace

KernelStep step_for(const Core& core, const kernel::Command& command, int error) {
  using enum KernelStep::Kind;
  KernelStep step = step_of(core, command.key, error != 0 ? FailedCall : Call, name_in(kCalls, command.verb));
  if (command.verb == kernel::Verb::Connect || command.verb == kernel::Verb::Accept)
    step.text += fmt::format(" qpn={:#x}", command.params.qp_num);
  if (error != 0)
    step.text += fmt::format(
        " ({})", error == kernel::kForeignQp ? std::string(name_of(Reason::ForeignQp)) : errno_text(error));
  return step;
}

KernelStep step_for(const Core& core, const kernel::CmEvent& event) {
  KernelStep step = step_of(core, event.key, KernelStep::Kind::Event, name_in(kEvents, event.type));
  if (event.status < 0) step.text += fmt::format(" status={} ({})", event.status, errno_text(-event.status));
  if (event.status > 0) {
    step.text += fmt::format(" status={} ({})", event.status,
                             event.type == CmEventType::Rejected ? reject_reason_text(event.status)
                                                                 : sidr_status_text(event.status));
  }
  return step;
}

}  // namespace madmux
