#include "tools/sim/player.hpp"

#include <fmt/format.h>

#include "tools/sim/capture.hpp"

namespace madmux::sim {
namespace {

Kind parse_kind(const std::string& text) {
  if (const auto kind = kind_named(text)) return *kind;
  throw std::invalid_argument(fmt::format(
      "'{}' is not one of REQ, MRA, REJ, REP, RTU, DREQ, DREP, SIDR_REQ, SIDR_REP, LAP, APR", text));
}

double milliseconds(Wait wait) { return std::chrono::duration<double, std::milli>(wait).count(); }

}  // namespace

void Player::run(Statement statement) {
  statement.expect_words(1, SIZE_MAX, "a statement; see madmux-sim(1)");
  const std::vector<std::string>& words = statement.words;
  const std::string& verb = words[0];
  if (verb == "say") return stage_.print(statement.text.substr(std::min<size_t>(4, statement.text.size())));
  if (verb == "await") return await_file(statement);
  if (verb == "latency") return report_latency(statement);
  if (verb != "guest" && verb != "peer" && verb != "replay" && verb != "sleep" && verb != "timeout")
    return run_for_actor(statement);

  statement.expect_no_options();
  if (verb == "guest" || verb == "peer") return add_actor(statement);
  if (verb == "replay") {
    statement.expect_words(2, SIZE_MAX, "replay FILE [EXCHANGE...]");
    return replay(stage_, words[1], {words.begin() + 2, words.end()});
  }
  statement.expect_words(2, 2, verb + " SECONDS");
  if (verb == "timeout") return stage_.set_timeout(parse_seconds(words[1]));
  stage_.run_until(Clock::now() + parse_seconds(words[1]), [] { return false; });
}

void Player::add_actor(const Statement& statement) {
  const std::vector<std::string>& words = statement.words;
  const bool is_guest = words[0] == "guest";
  statement.expect_words(is_guest ? 2 : 3, SIZE_MAX, words[0] + " NAME GID...");
  std::vector<Gid> gids;
  for (size_t i = 2; i < words.size(); ++i) {
    for (const Gid& gid : parse_gid_range(words[i])) gids.push_back(gid);
  }
  if (!is_guest) return void(stage_.add_peer(words[1], gids));
  Actor& guest = stage_.add_guest(words[1]);
  for (const Gid& gid : gids) stage_.register_gid(guest, gid, FrameError::Ok);
}

void Player::await_file(Statement& statement) {
  statement.expect_words(2, 2, "await FILE [within=SECONDS]");
  const auto within = statement.take("within");
  statement.expect_no_options();
  const std::string& path = statement.words[1];
  const auto deadline = Clock::now() + (within ? parse_seconds(*within) : stage_.timeout());
  if (!stage_.run_until(deadline, [&] { return ::access(path.c_str(), F_OK) == 0; }))
    throw std::runtime_error(path + " did not appear in time");
}

void Player::report_latency(Statement& statement) {
  statement.expect_words(1, 1, "latency [max=SECONDS]");
  const auto most = statement.take("max");
  statement.expect_no_options();
  std::vector<Wait> latencies = stage_.take_reply_latencies();
  if (latencies.empty()) throw std::invalid_argument("no guest has made a request since the last report");
  std::sort(latencies.begin(), latencies.end());
  const size_t count = latencies.size();
  stage_.print(fmt::format("latency replies={} median_ms={:.3f} p99_ms={:.3f} max_ms={:.3f}", count,
                           milliseconds(latencies[count / 2]), milliseconds(latencies[count * 99 / 100]),
                           milliseconds(latencies.back())));
  if (most && latencies.back() > parse_seconds(*most))
    throw std::runtime_error(fmt::format("a reply took {:.3f} ms", milliseconds(latencies.back())));
}

void Player::run_for_actor(Statement& statement) {
  const std::vector<std::string>& words = statement.words;
  Actor* actor = stage_.find(words[0].substr(0, words[0].find('.')));
  if (!actor) {
    throw std::invalid_argument(
        fmt::format("'{}' is neither a statement nor a guest or peer; see madmux-sim(1)", words[0]));
  }
  statement.expect_words(2, SIZE_MAX, "NAME VERB...");
  Group& group = groups_.try_emplace(words[0], stage_, *actor).first->second;
  const std::string& verb = words[1];
  if (verb == "send") {
    statement.expect_words(3, 3, "NAME send KIND [FIELD=VALUE...]");
    return group.send(parse_kind(words[2]), statement);
  }
  if (verb == "expect") {
    const bool again = words.size() == 4 && words[3] == "again";
    statement.expect_words(3, again ? 4 : 3, "NAME expect KIND [again] [FIELD=VALUE...]");
    return words[2] == "nothing" ? group.expect_nothing(statement)
                                 : group.expect(parse_kind(words[2]), statement);
  }
  static const std::map<std::string, void (Group::*)(Statement)> plain_verbs{
      {"connect", &Group::connect},
      {"accept", &Group::accept},
      {"disconnect", &Group::disconnect},
      {"resend", &Group::resend}};
  const auto found = plain_verbs.find(verb);
  if (found == plain_verbs.end()) return run_for_guest(*actor, statement);
  statement.expect_words(2, 2, fmt::format("NAME {} [OPTION=VALUE...]", verb));
  (group.*found->second)(statement);
}

void Player::run_for_guest(Actor& guest, Statement& statement) {
  const std::vector<std::string>& words = statement.words;
  const std::string& verb = words[1];
  const FrameError reply = parse_frame_error(statement.take("reply").value_or("ok"));
  statement.expect_no_options();
  if (guest.link && (verb == "quit" || verb == "reconnect")) {
    statement.expect_words(2, 2, "NAME " + verb);
    guest.link->close();
    if (verb == "reconnect") stage_.dial(guest);
  } else if (verb == "register" || verb == "unregister") {
    statement.expect_words(3, 3, fmt::format("NAME {} GID [reply=ERROR]", verb));
    if (verb == "register") return stage_.register_gid(guest, parse_gid(words[2]), reply);
    stage_.unregister_gid(guest, parse_gid(words[2]), reply);
  } else if (verb == "frame") {
    statement.expect_words(3, 3, "NAME frame HEX [reply=ERROR]");
    const auto bytes = parse_hex(words[2]);
    QemuFrameBytes frame{};
    if (!bytes || bytes->size() > frame.size())
      throw std::invalid_argument("a frame is up to 360 bytes in hex");
    std::copy(bytes->begin(), bytes->end(), frame.begin());
    stage_.request(guest, frame, reply, "raw frame");
  } else {
    throw std::invalid_argument(fmt::format("'{}' cannot '{}'; see madmux-sim(1)", guest.name, verb));
  }
}

}  // namespace madmux::sim
