#pragma once

// Finding the daemons of a runtime directory, and asking them.

#include <functional>

#include "src/base/unique_fd.hpp"
#include "tools/ctl/commands.hpp"
#include "tools/ctl/record.hpp"

namespace madmux::ctl {

using OnRow = Record::OnRow;

// The rows that a daemon sends in reply to one request.
class Answer {
 public:
  static Result<Answer> ask(const std::string& socket_path, const Record& request,
                            std::chrono::seconds timeout);

  // Waits for more, at most for the timeout, and hands on the rows that are whole.
  Result<> read_some(const OnRow& on_row);
  bool ended() const { return ended_; }
  void ask_to_end() const;  // a trace
  int socket() const { return socket_.get(); }

 private:
  Answer(std::string path, UniqueFd socket, std::chrono::seconds timeout)
      : path_(std::move(path)), socket_(std::move(socket)), timeout_(timeout) {}

  std::string path_;
  UniqueFd socket_;
  std::chrono::seconds timeout_;
  std::string input_;
  bool ended_ = false;
};

struct RunningDaemon {
  std::string name;  // printable
  std::string socket_path;
  std::chrono::seconds timeout;
  Record status{};

  Result<> each_row(const Record& request, const OnRow& on_row) const;
};

struct Daemons {
  std::vector<RunningDaemon> answering;
  struct Silent {
    std::string socket_path;
    Error error;
    pid_t pid = 0;  // that listens there, if known
  };
  std::vector<Silent> silent;  // they may be running, but gave no status

  static Daemons find(const Options& options);
  // Runs `step` for each. One daemon's failure is reported, and does not keep the others from their turn.
  Result<> for_each(const Options& options, const std::function<Result<>(const RunningDaemon&)>& step) const;
  // A mistyped --port must not look like a quiet one.
  Result<> check_port(const Options& options) const;
};

std::string_view hint_if_ip_port(std::string_view port);  // to end a message about --port with

Record make_request(std::string_view command);
Record make_filtered_request(std::string_view command, const Options& options);

}  // namespace madmux::ctl
