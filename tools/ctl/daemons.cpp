#include "tools/ctl/daemons.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>

#include "src/base/process.hpp"
#include "src/base/text.hpp"
#include "src/base/unix_socket.hpp"
#include "src/control/request.hpp"
#include "tools/ctl/output.hpp"

namespace madmux::ctl {
namespace {

constexpr size_t kLineBytesMax = 16 << 20;

tl::unexpected<Error> explain_connect(const std::string& path, int error) {
  if (error == ECONNREFUSED || error == ENOENT)
    return tl::unexpected(Error{fmt::format("no daemon listens on {} any more", path), kExitNoDaemon});
  if (error == EACCES)
    return fail("no permission to use {}; run as root, as the daemon's user or in the socket's group", path);
  return fail("cannot connect to {}: {}; see madmuxctl doctor", path, errno_text(error));
}

pid_t listener_at(const std::string& path) {
  const UniqueFd socket = connect_unix(path, SOCK_STREAM | SOCK_NONBLOCK);
  return socket ? credentials_of_peer(socket.get()).value_or(Credentials{}).process.pid : 0;
}

}  // namespace

Result<Answer> Answer::ask(const std::string& socket_path, const Record& request,
                           std::chrono::seconds timeout) {
  UniqueFd socket = connect_unix(socket_path, SOCK_STREAM | SOCK_NONBLOCK);
  if (!socket) return explain_connect(socket_path, errno);
  const std::string line = request.dump() + '\n';
  // If this fails, the daemon has turned us away, and its reason is there to be read.
  ::send(socket.get(), line.data(), line.size(), MSG_NOSIGNAL);
  return Answer(socket_path, std::move(socket), timeout);
}

Result<> Answer::read_some(const OnRow& on_row) {
  pollfd input{socket_.get(), POLLIN, 0};
  if (::poll(&input, 1, static_cast<int>(timeout_.count() * 1000)) == 0) {
    return fail("{} gave no answer in {} s; check whether the daemon is stopped, or raise --timeout", path_,
                timeout_.count());
  }
  std::array<char, 65536> buffer;
  const ssize_t length = ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
  if (length < 0 && (errno == EAGAIN || errno == EINTR)) return {};
  if (length <= 0)
    return fail("the daemon at {} went away before its answer was complete; see its log", path_);
  input_.append(buffer.data(), length);

  const auto foreign = [this] {
    return fail("{} does not speak madmuxd's control protocol; check --runtime-dir", path_);
  };
  size_t start = 0;
  for (size_t end = 0; !ended_ && (end = input_.find('\n', start)) != std::string::npos; start = end + 1) {
    auto row = Record::parse(std::string_view(input_).substr(start, end - start));
    if (!row) return foreign();
    if (row->has("error")) return fail("{}", row->text("error"));
    ended_ = row->has("end");
    if (const uint64_t size = row->number("packed_bytes")) {
      const std::string_view rest = std::string_view(input_).substr(end + 1);
      if (rest.size() < size) break;
      if (!Record::unpack(row->texts("keys"), rest.substr(0, size), on_row)) return foreign();
      end += size;
    } else if (!ended_) {
      on_row(*row);
    }
  }
  input_.erase(0, start);
  if (input_.size() > kLineBytesMax) return fail("{} sends a line without end; check --runtime-dir", path_);
  return {};
}

void Answer::ask_to_end() const { ::shutdown(socket_.get(), SHUT_WR); }

Result<> RunningDaemon::each_row(const Record& request, const OnRow& on_row) const {
  auto answer = Answer::ask(socket_path, request, timeout);
  if (!answer) return tl::unexpected(answer.error());
  while (!answer->ended()) {
    if (auto read = answer->read_some(on_row); !read) return read;
  }
  return {};
}

Daemons Daemons::find(const Options& options) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(options.runtime_dir, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() == ".ctl") paths.push_back(entry->path());
  }
  std::sort(paths.begin(), paths.end());

  Daemons found;
  if (error && error.value() != ENOENT) {
    found.silent.push_back({options.runtime_dir,
                            {fmt::format("cannot read {}: {}; run as root, or give another --runtime-dir",
                                         options.runtime_dir, error.message())}});
  }
  for (const auto& path : paths) {
    RunningDaemon daemon{printable(path.stem().string()), path, options.timeout};
    if (!options.daemon.empty() && printable(options.daemon) != daemon.name) continue;
    const auto asked =
        daemon.each_row(make_request("status"), [&](const Record& row) { daemon.status = row; });
    if (asked) {
      found.answering.push_back(std::move(daemon));
    } else if (asked.error().exit_status != kExitNoDaemon) {  // a killed daemon leaves its socket behind
      found.silent.push_back({path, asked.error(), listener_at(path)});
    }
  }
  return found;
}

Result<> Daemons::for_each(const Options& options,
                           const std::function<Result<>(const RunningDaemon&)>& step) const {
  if (answering.empty() && silent.empty()) {
    return tl::unexpected(Error{
        fmt::format(
            "no daemon{} is running in {}; start madmuxd, give its --runtime-dir, or run madmuxctl doctor",
            options.daemon.empty() ? "" : " named " + options.daemon, options.runtime_dir),
        kExitNoDaemon});
  }
  Result<> result;
  const auto report = [&](const Error& error) {
    warn(error.message);
    result = tl::unexpected(Error{});
  };
  for (const Silent& daemon : silent) report(daemon.error);
  for (const RunningDaemon& daemon : answering) {
    if (const auto done = step(daemon); !done) report(done.error());
  }
  return result;
}

Result<> Daemons::check_port(const Options& options) const {
  if (options.port.empty() || answering.empty() || !silent.empty()) return {};
  std::string names;
  bool found = false;
  for (const RunningDaemon& daemon : answering) {
    const auto listed = daemon.each_row(make_request("ports"), [&](const Record& port) {
      found = found || options.port == port.text("port") || options.port == port.text("device");
      names.append(names.empty() ? "" : ", ").append(port.text("port"));
    });
    if (found || !listed) return {};  // the request that follows reports a failure
  }
  return fail("no daemon{} has a port {}; the ports are: {}{}",
              options.daemon.empty() ? "" : " named " + options.daemon, options.port,
              names.empty() ? "none" : names, hint_if_ip_port(options.port));
}

std::string_view hint_if_ip_port(std::string_view port) {
  return ServiceChoice::parse(port) ? "; for a TCP or UDP port, give --service" : "";
}

Record make_request(std::string_view command) {
  Record request;
  request.set_number("version", kControlVersion);
  request.set_text("command", command);
  return request;
}

Record make_filtered_request(std::string_view command, const Options& options) {
  Record request = make_request(command);
  if (!options.port.empty()) request.set_text("port", options.port);
  if (options.gid) request.set_text("gid", options.gid->to_string());
  if (!options.service.empty()) request.set_text("service", options.service);
  if (!options.state.empty()) request.set_text("state", options.state);
  return request;
}

}  // namespace madmux::ctl
