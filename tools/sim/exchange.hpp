#pragma once

// The statements that send and expect MADs. Each acts on every connection of a group.

#include "tools/sim/stage.hpp"

namespace madmux::sim {

class Group {
 public:
  Group(Stage& stage, Actor& actor) : stage_(stage), actor_(actor) {}

  // Each throws std::invalid_argument for a mistake in `statement`, and std::runtime_error when it fails.
  void send(Kind kind, Statement statement);
  void resend(Statement statement);
  void expect(Kind kind, Statement statement);
  void expect_nothing(Statement statement);
  void connect(Statement statement);
  void accept(Statement statement);
  void disconnect(Statement statement);

 private:
  void open_for_requests(Kind kind, Statement& statement, const std::optional<Outgoing>& model);
  void adopt_requests(Kind kind, size_t count, Clock::time_point deadline);
  Envelope next_for(Connection& connection, Kind kind, Clock::time_point deadline);
  void expect_stray(Kind kind, const Statement& statement, Clock::time_point deadline);
  Gid first_gid() const;

  Stage& stage_;
  Actor& actor_;
  std::vector<Connection*> connections_;
};

// Plays a capture. An end whose GID no actor has is left to a real host.
void replay(Stage& stage, const std::string& path, const std::vector<std::string>& exchanges);

}  // namespace madmux::sim
