#include "tools/sim/commands.hpp"

#include <fmt/format.h>

#include "tools/sim/replay.hpp"

namespace madmux::sim {
namespace {

using namespace std::chrono_literals;

constexpr Wait kUsualSilence = 200ms;
constexpr size_t kActorsMax = 65536, kAddressesMax = 1 << 21;

double milliseconds(Wait wait) { return 1000 * seconds_in(wait); }

}  // namespace

ActionMaker::Action ActionMaker::prepare(Statement statement, Variables& variables) {
  statement.expect_words(1, SIZE_MAX, "a statement; see madmux-sim(1)");
  const std::string verb = statement.words[0].text;
  if (verb == "say")
    return [this, text = statement.text.substr(std::min<size_t>(4, statement.text.size()))] {
      stage_->print(text);
    };
  if (verb == "await") return await_file(statement);
  if (verb == "latency") return report_latency(statement);
  if (verb == "replay") return prepare_replay(statement);
  if (verb == "guest" || verb == "peer") return add_actor(statement);
  if (verb == "app" && !is_actor(verb)) return add_app(statement);
  if (verb == "mark" && !is_actor(verb)) {
    statement.expect_words(2, 2, "mark NAME");
    statement.expect_no_options();
    return keep(variables, statement.words[1], std::nullopt, [] { return TimedMessage{{}, Clock::now()}; });
  }
  if (verb != "sleep" && verb != "timeout") return for_actor(statement, variables);
  statement.expect_no_options();
  statement.expect_words(2, 2, verb + " SECONDS");
  const Wait wait = parse_seconds(statement.words[1]);
  if (verb == "timeout") return [this, wait] { stage_->set_timeout(wait); };
  return [this, wait] { stage_->pause(wait); };
}

// Puts what `action` returns in the variable, if one is named.
ActionMaker::Action ActionMaker::keep(Variables& variables, const std::optional<Word>& name,
                                      std::optional<Kind> kind,
                                      const std::function<TimedMessage()>& action) const {
  if (!name) return action;
  Variables::check_name(*name);
  if (!stage_) variables.set(name->text, {{}, true, kind, TimedMessage{}});
  return [&variables, key = name->text, kind, action] { variables.set(key, {{}, false, kind, action()}); };
}

void ActionMaker::declare(const Word& name, Member member) {
  if (cast_.size() == kActorsMax)
    throw Mistake(name.place, fmt::format("a script may have {} actors at most", kActorsMax));
  if (!cast_.emplace(name.text, member).second)
    throw Mistake(name.place, fmt::format("there is a '{}' already; choose another name", name.text));
}

ActionMaker::Action ActionMaker::add_actor(const Statement& statement) {
  const std::vector<Word>& words = statement.words;
  const bool is_guest = words[0].text == "guest";
  statement.expect_no_options();
  statement.expect_words(is_guest ? 2 : 3, SIZE_MAX, words[0].text + " NAME GID...");
  std::vector<Gid> gids;
  for (size_t i = 2; i < words.size(); ++i) {
    const GidRange range = parse_gid_range(words[i]);
    if ((addresses_ += range.count) > kAddressesMax)
      throw Mistake(words[i].place,
                    fmt::format("a script's actors may have {} addresses at most", kAddressesMax));
    for (size_t index = 0; index < range.count; ++index) gids.push_back(range.at(index));
  }
  if (!settings_.only_check && (is_guest ? settings_.guest_socket.empty() : !settings_.has_fabric()))
    throw std::invalid_argument(is_guest ? "a guest needs --socket" : "a peer needs --wire or --device");
  declare(words[1], {is_guest ? Role::Guest : Role::Peer, !gids.empty()});
  played_.insert(gids.begin(), gids.end());
  return [this, is_guest, name = words[1].text, gids] {
    if (!is_guest) return void(stage_->add_peer(name, gids));
    Actor& guest = stage_->add_guest(name);
    for (const Gid& gid : gids) stage_->register_gid(guest, gid, FrameError::Ok);
  };
}

ActionMaker::Action ActionMaker::add_app(const Statement& statement) {
  statement.expect_no_options();
  statement.expect_words(4, 4, "app NAME ADDRESS PORT");
  const Gid address = parse_gid(statement.words[2]);
  const auto port = static_cast<uint16_t>(parse_number(statement.words[3], UINT16_MAX));
  declare(statement.words[1], {Role::App});
  return [this, name = statement.words[1].text, address, port] {
    apps_.emplace(name, std::make_unique<AppLink>(*stage_, name, address, port));
  };
}

ActionMaker::Action ActionMaker::await_file(Statement& statement) {
  statement.expect_words(2, 2, "await FILE [within=SECONDS]");
  const auto within = statement.take("within", parse_seconds);
  statement.expect_no_options();
  if (!stage_) recordings_.may_appear = true;
  return [this, path = statement.words[1].text, within] {
    const auto deadline = stage_->deadline(within);
    for (stage_->pause({}); ::access(path.c_str(), F_OK) != 0; stage_->pause(20ms)) {
      if (Clock::now() >= deadline) throw std::runtime_error(path + " did not appear in time");
    }
  };
}

ActionMaker::Action ActionMaker::report_latency(Statement& statement) {
  statement.expect_words(1, 1, "latency [max=SECONDS]");
  const auto most = statement.take("max", parse_seconds);
  statement.expect_no_options();
  return [this, most] {
    std::vector<Wait> latencies = stage_->take_reply_latencies();
    if (latencies.empty()) throw std::invalid_argument("no guest has made a request since the last report");
    std::sort(latencies.begin(), latencies.end());
    const size_t count = latencies.size();
    stage_->print(fmt::format("latency replies={} median_ms={:.3f} p99_ms={:.3f} max_ms={:.3f}", count,
                              milliseconds(latencies[count / 2]), milliseconds(latencies[count * 99 / 100]),
                              milliseconds(latencies.back())));
    if (most && latencies.back() > *most)
      throw std::runtime_error(fmt::format("a reply took {:.3f} ms", milliseconds(latencies.back())));
  };
}

ActionMaker::Action ActionMaker::prepare_replay(const Statement& statement) {
  ReplayPlan plan = ReplayPlan::parse(statement, recordings_, settings_.address_map);
  plan.check_ends([this](const Gid& gid) { return played_.contains(gid); });
  return [this, plan = std::move(plan)] { replay(*stage_, plan); };
}

ActionMaker::Action ActionMaker::for_actor(Statement& statement, Variables& variables) {
  const Word& label = statement.words[0];
  const std::string name = label.text.substr(0, label.text.find('.'));
  const auto member = cast_.find(name);
  if (member == cast_.end())
    throw Mistake(
        label.place,
        fmt::format("'{:.100}' is neither a statement nor a guest or peer; see madmux-sim(1)", label.text));
  statement.expect_words(2, SIZE_MAX, "NAME VERB...");
  if (member->second.role == Role::App) return for_app(name, statement, variables);

  const std::string& verb = statement.words[1].text;
  if (verb == "send" || verb == "resend" || verb == "expect")
    return for_connections(name, statement, variables);
  if (verb == "connect" || verb == "accept" || verb == "disconnect")
    return for_handshake(name, statement, variables);
  if (verb == "faults") {
    statement.expect_words(2, 2, "NAME faults [OPTION=VALUE...]");
    return
        [this, name, plan = FaultPlan::parse(statement)] { stage_->set_faults(stage_->named(name), plan); };
  }
  if (verb == "answer") {
    statement.expect_no_options();
    statement.expect_words(3, 3, "NAME answer repeats|nothing");
    const Word& what = statement.words[2];
    if (what.text != "repeats" && what.text != "nothing") reject(what, "repeats or nothing");
    return [this, name, answers = what.text == "repeats"] { stage_->named(name).answers_repeats = answers; };
  }
  return for_guest(name, statement);
}

Group& ActionMaker::group(const std::string& name, const std::string& label) {
  return groups_.try_emplace(label, *stage_, stage_->named(name)).first->second;
}

void ActionMaker::need_connection(const std::string& label, std::string_view message) const {
  if (!stage_ && !in_any_order && !labels_.contains(label)) throw std::invalid_argument(std::string(message));
}

SendPlan ActionMaker::plan_send(const std::string& name, const std::string& label, Kind kind,
                                const Statement& statement) {
  SendPlan plan = SendPlan::parse(kind, statement, recordings_);
  if (!plan.from && !cast_.at(name).has_gid && !in_any_order &&
      (is_request(kind) || !labels_.contains(label)))
    throw std::invalid_argument(fmt::format("'{}' has no GID; give from=GID", name));
  labels_[label] = kind;
  return plan;
}

ActionMaker::Action ActionMaker::for_connections(const std::string& name, Statement& statement,
                                                 Variables& variables) {
  const std::vector<Word>& words = statement.words;
  const std::string &label = words[0].text, &verb = words[1].text;
  if (verb == "expect" && words.size() == 3 && words[2].text == "nothing") {
    const Wait wait = statement.take("for", parse_seconds).value_or(kUsualSilence);
    const Kinds except = statement.take("except", parse_kinds).value_or(Kinds{});
    statement.expect_no_options();
    return [=, this] { group(name, label).expect_nothing(wait, except); };
  }
  const auto as = statement.take("as");
  if (verb == "send") {
    statement.expect_words(3, 3, "NAME send KIND [FIELD=VALUE...]");
    const SendPlan plan = plan_send(name, label, parse_kind(words[2]), statement);
    return keep(variables, as, plan.kind, [=, this] { return group(name, label).send(plan); });
  }
  if (verb == "resend") {
    statement.expect_words(2, 3, "NAME resend [KIND] [every=SECONDS]");
    const auto kind = words.size() == 3 ? std::optional(parse_kind(words[2])) : std::nullopt;
    const Wait every = statement.take("every", parse_seconds).value_or(Wait{});
    statement.expect_no_options();
    need_connection(label, "nothing was sent yet");
    if (kind) labels_[label] = kind;
    return keep(variables, as, labels_[label], [=, this] { return group(name, label).resend(kind, every); });
  }
  const bool again = words.size() == 4 && words[3].text == "again";
  statement.expect_words(3, again ? 4 : 3, "NAME expect KIND [again] [FIELD=VALUE...]");
  const ExpectPlan plan = ExpectPlan::parse(parse_kind(words[2]), again, statement, variables);
  if (plan.new_requests > 0) labels_[label] = std::nullopt;
  if (plan.repeats) need_connection(label, "repeats= needs a connection");
  return keep(variables, as, plan.kind, [=, this] { return group(name, label).expect(plan); });
}

ActionMaker::Action ActionMaker::for_handshake(const std::string& name, Statement& statement,
                                               const Variables& variables) {
  const std::string &label = statement.words[0].text, &verb = statement.words[1].text;
  statement.expect_words(2, 2, fmt::format("NAME {} [OPTION=VALUE...]", verb));
  if (verb == "accept") {
    const ExpectPlan request = ExpectPlan::parse(
        Kind::Req, false, statement.split_off({"within", "count", "from", "to", "service"}), variables);
    labels_[label] = std::nullopt;
    const SendPlan reply = plan_send(name, label, Kind::Rep, statement);
    return [=, this] { group(name, label).accept(request, reply); };
  }
  const auto within = statement.take("within", parse_seconds);
  if (verb == "disconnect") need_connection(label, "there is no connection to end");
  const SendPlan request = plan_send(name, label, verb == "connect" ? Kind::Req : Kind::Dreq, statement);
  if (verb == "disconnect") return [=, this] { group(name, label).disconnect(request, within); };
  labels_[label] = Kind::Rtu;
  return [=, this] { group(name, label).connect(request, within); };
}

ActionMaker::Action ActionMaker::for_guest(const std::string& name, Statement& statement) {
  const std::vector<Word>& words = statement.words;
  const std::string& verb = words[1].text;
  const bool leaves = verb == "quit" || verb == "reconnect";
  if (!leaves && verb != "register" && verb != "unregister" && verb != "frame")
    throw Mistake(words[1].place, fmt::format("'{}' cannot '{:.100}'; see madmux-sim(1)", name, verb));
  if (cast_.at(name).role != Role::Guest)
    throw Mistake(words[1].place, fmt::format("'{}' is a peer; only a guest can do that", name));
  const FrameError reply = statement.take("reply", parse_frame_error).value_or(FrameError::Ok);
  statement.expect_no_options();
  if (leaves) {
    statement.expect_words(2, 2, "NAME " + verb);
    return [=, this] {
      stage_->pause({});  // takes what has come
      stage_->named(name).link->close();
      if (verb == "reconnect") stage_->dial(stage_->named(name));
    };
  }
  statement.expect_words(3, 3,
                         fmt::format("NAME {} {} [reply=ERROR]", verb, verb == "frame" ? "HEX" : "GID"));
  if (verb == "frame") {
    const auto bytes = parse_bytes(words[2]);
    QemuFrameBytes frame{};
    if (bytes.size() > frame.size()) throw Mistake(words[2].place, "a frame is up to 360 bytes in hex");
    std::copy(bytes.begin(), bytes.end(), frame.begin());
    return [=, this] { stage_->request(stage_->named(name), frame, reply, "raw frame"); };
  }
  const Gid gid = parse_gid(words[2]);
  if (verb == "unregister") return [=, this] { stage_->unregister_gid(stage_->named(name), gid, reply); };
  if (reply == FrameError::Ok) {
    cast_.at(name).has_gid = true;
    played_.insert(gid);
  }
  return [=, this] { stage_->register_gid(stage_->named(name), gid, reply); };
}

ActionMaker::Action ActionMaker::for_app(const std::string& name, Statement& statement,
                                         const Variables& variables) {
  constexpr std::string_view kNoId = "it has no ID yet; listen, connect or expect a CONNECT_REQUEST";
  const std::string& label = statement.words[0].text;
  const auto app = [this, name]() -> AppLink& {
    if (!apps_.contains(name))
      throw std::invalid_argument(name + " is not there yet; declare it before `together`");
    return *apps_.at(name);
  };
  if (statement.words[1].text != "expect") {
    const AppCall call = AppCall::parse(statement);
    call.makes_id() ? void(labels_[label]) : need_connection(label, kNoId);
    return [=] { app().call(label, call); };
  }
  statement.expect_words(3, 3, "NAME expect EVENT [FIELD=VALUE...]");
  if (statement.words[2].text == "nothing") {
    const Wait wait = statement.take("for", parse_seconds).value_or(kUsualSilence);
    statement.expect_no_options();
    return [=] { app().expect_nothing(wait); };
  }
  const AppEvent event = AppEvent::parse(statement, variables);
  event.name == "CONNECT_REQUEST" ? void(labels_[label]) : need_connection(label, kNoId);
  return [=] { app().expect(label, event); };
}

}  // namespace madmux::sim
