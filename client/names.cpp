// Errors and events in words.

#include <madmux/madmux.h>

#include <array>
#include <cerrno>

#include "client/denial.hpp"

namespace {

struct Meaning {
  int error;
  int nearest_errno;
  const char* text;
};

constexpr Meaning kMeanings[] = {
    {0, 0, "success"},
    {MADMUX_PENDING, EINPROGRESS, "the call is under way; its result comes as MADMUX_EVENT_RESULT"},
    {MADMUX_E_INVALID, EINVAL, "an argument is invalid; see libmadmux(3)"},
    {MADMUX_E_NO_DAEMON, ENODEV,
     "no madmuxd is running in the runtime directory; start it, or set MADMUX_RUNTIME_DIR to its "
     "directory"},
    {MADMUX_E_VERSION, EPROTONOSUPPORT,
     "madmuxd and libmadmux speak different versions; install both from one release, and restart programs "
     "that were running at the upgrade"},
    {MADMUX_E_AMBIGUOUS, ENOTUNIQ,
     "several daemons are running; choose one with MADMUX_DEVICE or MADMUX_INSTANCE"},
    {MADMUX_E_DENIED, EACCES,
     "permission denied; the log of madmuxd, or else the mode of its socket, shows why"},
    {MADMUX_E_LIMIT, ENOBUFS,
     "a limit of madmuxd is used up; free some IDs or contexts, or raise it in madmuxd.json"},
    {MADMUX_E_AGAIN, EAGAIN,
     "no event came in time, or too many calls are under way; read events, and ask again"},
    {MADMUX_E_INTERRUPTED, EINTR, "a signal interrupted the wait; ask again"},
    {MADMUX_E_UNKNOWN_ID, ENOENT, "this context has no such ID; it may have been destroyed or exported"},
    {MADMUX_E_STATE, EINVAL, "the call does not fit the ID's state, which madmux_query() gives"},
    {MADMUX_E_IN_USE, EADDRINUSE,
     "the port, service ID, GID or QP number is taken; madmuxctl listeners, clients or connections shows by "
     "whom"},
    {MADMUX_E_NO_ADDRESS, EADDRNOTAVAIL, "no port of madmuxd has that local address; see madmuxctl ports"},
    {MADMUX_E_NO_ROUTE, ENETUNREACH, "there is no route to that destination; see ip route"},
    {MADMUX_E_NO_DEVICE, ENODEV,
     "madmuxd serves no such port, or none on the route; see madmuxctl ports, and --kernel-cm"},
    {MADMUX_E_NEED_PATH, ENOTSUP,
     "on InfiniBand, madmuxd needs the module rdma_ucm, and IPoIB on the port for an IP address; add them, "
     "or supply the path in madmux_resolve_params"},
    {MADMUX_E_TOO_LONG, EINVAL,
     "the private data or reject information does not fit in the message, or that of a handed-off request in "
     "libmadmux's 224 bytes; send less, or import it with madmux_rdma_import"},
    {MADMUX_E_FORKED, EACCES,
     "the context belongs to the parent process; open another, and import IDs into that"},
    {MADMUX_E_TAKEN, ESTALE, "the hand-off was already imported, or has expired; close its descriptor"},
    {MADMUX_E_WRONG_DAEMON, EXDEV,
     "the hand-off comes from another daemon, or from a program that uses none; use madmux_adopt(), or start "
     "the giver with madmux-run --through-daemon"},
    {MADMUX_E_LOST, ENOTCONN,
     "madmuxd has forgotten this context, or its service was stopped; close it and open another"},
    {MADMUX_E_SYSTEM, EIO, "a system call failed; errno says why"},
    {MADMUX_E_PROTOCOL, EPROTO, "the reply made no sense; check that the socket is madmuxd's"},
    {MADMUX_E_FAMILY, EAFNOSUPPORT, "the addresses must be all IPv4 or all IPv6"},
    {MADMUX_E_REFUSED, ECOMM, "madmuxd dropped the MAD; madmuxctl stats counts the reason"},
    {MADMUX_E_ALREADY, EISCONN, "the connection is established already"},
    {MADMUX_E_WILDCARD, EADDRNOTAVAIL,
     "a wildcard bind cannot share the port; madmuxctl listeners shows who has it"},
    {MADMUX_E_NAMESPACE, ENODEV,
     "the address is in another network namespace than madmuxd, as on a container's macvlan or ipvlan; run "
     "madmuxd --kernel-cm in that container"},
};
constexpr Meaning kUnknown{0, EIO, "unknown error; libmadmux may be older than madmuxd"};

const Meaning& meaning_of(int error) {
  for (const Meaning& meaning : kMeanings) {
    if (meaning.error == error) return meaning;
  }
  return kUnknown;
}

thread_local madmux::client::Denial last_denial{};
thread_local madmux::client::Absence last_absence{};

const char* explain_denial() {
  using enum madmux::client::Denial;
  switch (last_denial) {
    case Socket:
      return "this user may not open the socket of madmuxd; add it to the socket's group, which for the "
             "service is madmux-clients";
    case Policy: return "the policy of madmuxd does not allow this user that; see policy in madmuxd.json(5)";
    case PrivilegedPort:
      return "the port is privileged; open the context as root or with CAP_NET_BIND_SERVICE, which madmuxd "
             "--kernel-cm needs too";
    case Unknown: break;
  }
  return meaning_of(MADMUX_E_DENIED).text;
}

// In the order of enum madmux_event_type.
constexpr std::array kEventNames{
    "unknown",          "request",       "response",       "established", "rejected",       "unreachable",
    "disconnected",     "timewait_exit", "sidr_response",  "closed",      "address_gone",   "device_gone",
    "session_response", "session_up",    "session_failed", "mad",         "address_changed"};
static_assert(kEventNames.size() == MADMUX_EVENT_ADDRESS_CHANGED + 1);

}  // namespace

int madmux::client::note_denial(int error, Denial cause) {
  if (error == MADMUX_E_DENIED) last_denial = cause;
  return error;
}

int madmux::client::note_absence(int error, Absence cause) {
  if (error == MADMUX_E_NO_DAEMON) last_absence = cause;
  return error;
}

const char* madmux_strerror(int error) {
  if (error == MADMUX_E_NO_DAEMON && last_absence == madmux::client::Absence::NoAnswer)
    return "madmuxd has not answered in time; madmuxctl doctor says whether it is stopped or has ended";
  return error == MADMUX_E_DENIED ? explain_denial() : meaning_of(error).text;
}

int madmux_errno(int error) {
  return error == MADMUX_E_SYSTEM && errno != 0 ? errno : meaning_of(error).nearest_errno;
}

const char* madmux_event_name(int type) {
  if (type == MADMUX_EVENT_RESULT) return "result";
  return kEventNames[type > 0 && type <= MADMUX_EVENT_ADDRESS_CHANGED ? type : 0];
}

const char* madmux_version() { return MADMUX_VERSION; }
