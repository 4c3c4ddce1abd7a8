// disconnect and kick.

#include "tools/ctl/daemons.hpp"
#include "tools/ctl/output.hpp"

namespace madmux::ctl {
namespace {

// An ID is DAEMON/NUMBER. The first part may be left out where only one daemon can be meant.
Result<> act_on(const std::string& id, Options options) {
  const size_t slash = id.rfind('/');
  if (slash != std::string::npos) options.daemon = id.substr(0, slash);
  const std::string within = slash == std::string::npos ? id : id.substr(slash + 1);
  if (slash == 0 || within.empty())
    return tl::unexpected(
        Error{fmt::format("'{}' is not an ID; copy one from the ID column", id), kExitUsage});

  const Daemons daemons = Daemons::find(options);
  if (daemons.answering.size() + daemons.silent.size() > 1) {
    return tl::unexpected(
        Error{fmt::format("several daemons are running; give the whole ID, DAEMON/{}", id), kExitUsage});
  }
  Record request = make_request(options.command);
  request.set_text("id", within);
  return daemons.for_each(
      options, [&](const Daemon& daemon) { return daemon.each_row(request, [](const Record&) {}); });
}

}  // namespace

Result<> act(const Options& options) {
  Result<> result;
  for (const std::string& id : options.operands) {
    const auto done = act_on(id, options);
    if (done) continue;
    if (!done.error().message.empty()) warn(done.error().message);
    result = tl::unexpected(Error{"", done.error().exit_status});
  }
  return result;
}

}  // namespace madmux::ctl
