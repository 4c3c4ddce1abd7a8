#pragma once

// What each simple statement means. Preparing one finds its mistakes and does nothing, so a script is
// checked by preparing its statements, and run by preparing each again and calling the result.

#include "tools/sim/app_link.hpp"
#include "tools/sim/exchange.hpp"

namespace madmux::sim {

class ActionMaker {
 public:
  using Action = std::function<void()>;

  // `stage` is null while the script is checked.
  ActionMaker(const Settings& settings, Recordings& recordings, Stage* stage)
      : settings_(settings), recordings_(recordings), stage_(stage) {}

  Action prepare(Statement statement, Variables& variables);
  // An actor's name comes before a word that was added to the language later.
  bool is_actor(const std::string& name) const { return cast_.contains(name); }

  bool in_any_order = false;  // branches are being checked, and one may use what another opens

 private:
  enum class Role { Guest, Peer, App };
  struct Member {
    Role role;
    bool has_gid = false;
  };

  void declare(const Word& name, Member member);
  Action add_actor(const Statement& statement);
  Action add_app(const Statement& statement);
  Action await_file(Statement& statement);
  Action report_latency(Statement& statement);
  Action prepare_replay(const Statement& statement);
  Action for_actor(Statement& statement, Variables& variables);
  Action for_connections(const std::string& name, Statement& statement, Variables& variables);
  Action for_handshake(const std::string& name, Statement& statement, const Variables& variables);
  Action for_guest(const std::string& name, Statement& statement);
  Action for_app(const std::string& name, Statement& statement, const Variables& variables);
  SendPlan plan_send(const std::string& name, const std::string& label, Kind kind,
                     const Statement& statement);
  Action keep(Variables& variables, const std::optional<Word>& name, std::optional<Kind> kind,
              const std::function<TimedMessage()>& action) const;
  void need_connection(const std::string& label, std::string_view message) const;
  Group& group(const std::string& name, const std::string& label);

  const Settings& settings_;
  Recordings& recordings_;
  Stage* stage_;

  // What the statements so far have declared.
  std::map<std::string, Member> cast_;
  std::set<Gid> played_;
  size_t addresses_ = 0;                               // of all actors, with repeats
  std::map<std::string, std::optional<Kind>> labels_;  // in use, with the last kind that each has sent

  std::map<std::string, Group> groups_;  // by ACTOR or ACTOR.LABEL
  std::map<std::string, std::unique_ptr<AppLink>> apps_;
};

}  // namespace madmux::sim
