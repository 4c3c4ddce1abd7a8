#pragma once

// Drives madmux-sim-app, the application on the subject's side. app/session.hpp describes the lines.

#include "tools/sim/plans.hpp"

namespace madmux::sim {

using AppValues = std::map<std::string, std::string>;

struct AppCall {
  std::string verb;
  AppValues values{};

  static AppCall parse(Statement statement);
  bool makes_id() const { return verb == "listen" || verb == "connect"; }
};

struct AppEvent {
  std::string name;
  AppValues values{};
  Timing timing{};           // if it is expected
  Clock::time_point came{};  // if it is real

  static AppEvent parse(Statement statement, const Variables& variables);
};

class AppLink {
 public:
  AppLink(Stage& stage, std::string name, const Gid& address, uint16_t port);

  // A label stands for one of the application's IDs.
  void call(const std::string& label, const AppCall& call);
  void expect(const std::string& label, const AppEvent& wanted);
  void expect_nothing(Wait wait);

 private:
  void read_lines();
  void take_line(const std::string& line);
  const std::string& id_of(const std::string& label) const;

  Stage& stage_;
  std::string name_;
  UniqueFd socket_;
  std::string partial_;
  std::list<AppEvent> events_;
  std::map<size_t, AppEvent> replies_;  // by the number of their call
  size_t calls_ = 0, answered_ = 0;
  std::map<std::string, std::string> ids_;
  Clock::time_point last_step_ = Clock::now();
};

// The address from which this host reaches `destination`.
Gid source_towards(const Gid& destination);
// Waits for the application to listen. Throws std::runtime_error if it does not.
UniqueFd dial_app(const Gid& address, uint16_t port, Clock::time_point deadline,
                  const std::function<void(Wait)>& pause);

}  // namespace madmux::sim
