// disconnect and kick.

#include "src/control/names.hpp"
#include "tools/ctl/clients.hpp"
#include "tools/ctl/output.hpp"

namespace madmux::ctl {
namespace {

// An ID is DAEMON/REST. The first part may be left out where only one daemon can be meant.
struct Id {
  std::string whole, daemon, rest;
  IdForm form;

  static std::optional<Id> parse(const std::string& text) {
    const size_t slash = text.rfind('/');
    const std::string rest = text.substr(slash + 1);
    const auto form = form_of_id(rest);
    if (!form || slash == 0 || (form == IdForm::Kernel && slash == std::string::npos)) return std::nullopt;
    return Id{text, slash == std::string::npos ? "" : text.substr(0, slash), rest, *form};
  }
};

tl::unexpected<Error> wrong_kind(const Id& id, const Options& options) {
  constexpr std::array kKinds{"client", "connection", "listener", "session"};
  const char* kind = kKinds.at(static_cast<size_t>(id.form));
  const std::string remedy =
      id.form == IdForm::Client ? "kick takes it"
      : id.form == IdForm::Connection
          ? "disconnect takes it"
          : fmt::format("it ends with its CLIENT in madmuxctl {}s, which kick takes", kind);
  const bool kicks = options.command == "kick";
  return fail("{} is the ID of a {}, and {} takes those of {}; {}{}", id.whole, kind, options.command,
              kicks ? "clients" : "connections", remedy,
              kicks && id.daemon.empty() ? ". For a VM of that name, give --name" : "");
}

Result<> with_daemon_of(const Id& id, Options options,
                        const std::function<Result<>(const RunningDaemon&)>& step) {
  if (id.form == IdForm::Kernel)
    return fail("{} is in the kernel's CM, where only its owner can end it; see OWNERS in its row", id.whole);
  if (!id.daemon.empty()) options.daemon = id.daemon;
  const Daemons daemons = Daemons::find(options);
  const size_t count = daemons.answering.size() + daemons.silent.size();
  if (count == 0 && GidPrefix::parse(id.whole))
    return misuse("{0} is a prefix, and no ID; see madmuxctl clients --gid {0}", id.whole);
  if (count > 1) return misuse("several daemons are running; give the whole ID, DAEMON/{}", id.rest);
  return daemons.for_each(options, step);
}

Record request_to_end(std::string_view command, std::string_view id) {
  Record request = make_request(command);
  request.set_text("id", id);
  return request;
}

Result<> end_connection(const std::string& operand, const Options& options) {
  const auto id = Id::parse(operand);
  if (!id) return misuse("'{}' is not an ID; copy one from the ID column of madmuxctl connections", operand);
  return with_daemon_of(*id, options, [&](const RunningDaemon& daemon) -> Result<> {
    if (id->form != IdForm::Connection) return wrong_kind(*id, options);
    Owners finder;
    return daemon.each_row(request_to_end("disconnect", id->rest), [&](Record& row) {
      finder.annotate(daemon, row, std::nullopt);
      print_line(fmt::format("ended connection {} of {} between {} and {}, for {}", row.text("id"),
                             describe_client(row), address_text(row.text("local_gid")),
                             address_text(row.text("remote_gid")), row.text("service")));
    });
  });
}

Result<> kick_client(const RunningDaemon& daemon, const Record& client) {
  const std::string id = client.text("id").substr(daemon.name.size() + 1);
  return daemon.each_row(request_to_end("kick", id), [](const Record&) {}).map([&] {
    const std::string addresses = addresses_of_client(client);
    print_line(fmt::format("kicked {}{}, with {}{}", describe_client(client),
                           addresses.empty() ? "" : " at " + addresses,
                           counted(client.number("connections"), "connection"),
                           client.text("client_kind") == "raw" ? ", and its program's context" : ""));
  });
}

Result<> kick_by_id(const Id& id, const Options& options) {
  return with_daemon_of(id, options, [&](const RunningDaemon& daemon) -> Result<> {
    if (id.form != IdForm::Client) return wrong_kind(id, options);
    Owners finder;
    const auto clients = find_clients(daemon, {}, finder);
    if (!clients) return tl::unexpected(clients.error());
    const std::string whole = daemon.name + "/" + id.rest;
    const auto named = std::ranges::find(*clients, whole, [](const Record& row) { return row.text("id"); });
    if (named == clients->end()) {
      return fail("there is no client {}; see madmuxctl clients{}", id.rest,
                  id.daemon.empty() ? ", or for a process give --pid" : "");
    }
    // A bare number may have been copied from a column of pids, or be a VM's name.
    const auto is_called_so = [&](const Record& row) {
      return std::to_string(process_of_client(row)) == id.rest || name_of_client(row) == id.rest;
    };
    const auto other = std::ranges::find_if(*clients, is_called_so);
    if (id.daemon.empty() && other != clients->end() && !is_called_so(*named)) {
      return fail("{} may mean {} or {}; give the whole ID", id.rest, describe_client(*named),
                  describe_client(*other));
    }
    return kick_client(daemon, *named);
  });
}

// A VM has a client for each of its devices, and they go together. Those of different processes never do.
Result<> kick_chosen(const Options& options) {
  const Daemons daemons = Daemons::find(options);
  std::vector<std::pair<const RunningDaemon*, Record>> chosen;
  Owners finder;
  auto done = daemons.check_port(options).and_then([&] {
    return daemons.for_each(options, [&](const RunningDaemon& daemon) {
      return find_clients(daemon, options, finder).map([&](const std::vector<Record>& clients) {
        for (const Record& client : clients) chosen.emplace_back(&daemon, client);
      });
    });
  });
  if (!done) return done;
  if (chosen.empty()) {
    if (!options.gid && !options.pid) return fail("{}", nobody_fits(options));
    return fail("no client has that {}; see madmuxctl clients", options.gid ? "address" : "pid");
  }
  const auto& first = chosen.front().second;
  for (const auto& [daemon, client] : chosen) {
    const pid_t pid = process_of_client(client);
    if (&client == &first || (pid != 0 && pid == process_of_client(first))) continue;
    return fail("that fits {}, such as {} and {}; give their IDs", counted(chosen.size(), "client"),
                describe_client(first), describe_client(client));
  }
  for (const auto& [daemon, client] : chosen) {
    // A raw endpoint goes with its context, and so may have gone already.
    const bool may_be_gone = client.text("client_kind") == "raw" && &client != &first;
    if (auto ended = kick_client(*daemon, client); !ended && !may_be_gone) return ended;
  }
  return {};
}

Result<> kick_operand(const std::string& operand, const Options& options) {
  if (const auto id = Id::parse(operand)) return kick_by_id(*id, options);
  if (operand.empty() || operand.ends_with('/') || operand.starts_with('/'))
    return misuse("'{}' is not an ID; copy one from the ID column of madmuxctl clients", operand);
  Options narrowed = options;
  if (const auto gid = Gid::parse(operand)) {
    narrowed.gid = GidPrefix{*gid};
  } else {
    narrowed.name = operand;
  }
  return kick_chosen(narrowed);
}

Result<> for_each_operand(const Options& options, Result<> (*act)(const std::string&, const Options&)) {
  Result<> result;
  for (const std::string& operand : options.operands) {
    const auto done = act(operand, options);
    if (done) continue;
    if (!done.error().message.empty()) warn(done.error().message);
    result = tl::unexpected(Error{"", done.error().exit_status});
  }
  return result;
}

}  // namespace

Result<> disconnect(const Options& options) { return for_each_operand(options, end_connection); }

Result<> kick(const Options& options) {
  const bool has_filter = options.gid || options.pid || !options.name.empty();
  if (has_filter == !options.operands.empty())
    return misuse("kick takes either clients' IDs, names or addresses, or --pid, --name or --gid");
  return has_filter ? kick_chosen(options) : for_each_operand(options, kick_operand);
}

}  // namespace madmux::ctl
