#include "tests/released/conversation.hpp"

#include <fmt/ranges.h>
#include <poll.h>
#include <sys/socket.h>

#include <map>
#include <sstream>

#include "proto/wire.hpp"
#include "src/base/unix_socket.hpp"
#include "tests/support/exchange.hpp"

namespace madmux::test {
namespace {

using Bytes = std::vector<uint8_t>;
using Variables = std::map<std::string, Bytes>;

// Literal bytes, or so many bytes of a variable or of anything ("?").
struct Piece {
  std::string name;
  Bytes bytes;
};

struct Step {
  std::string line, who, verb;
  std::vector<Piece> pieces;
};

Piece parse_piece(const std::string& word) {
  if (const size_t star = word.find('*'); star != std::string::npos)
    return {word.starts_with("0*") ? "" : word.substr(0, star), Bytes(std::stoul(word.substr(star + 1)))};
  Piece literal;
  for (size_t at = 0; at < word.size(); at += 2)
    literal.bytes.push_back(static_cast<uint8_t>(std::stoul(word.substr(at, 2), nullptr, 16)));
  return literal;
}

Step parse_step(const std::string& line) {
  Step step{line, {}, {}, {}};
  std::istringstream words(line.substr(0, line.find('#')));
  words >> step.who >> step.verb;
  for (std::string word; words >> word;) step.pieces.push_back(parse_piece(word));
  return step;
}

// The offset of the first piece that does not fit. If all do, the step's new variables get their values.
std::optional<size_t> mismatch(const Step& step, const Bytes& message, Variables& variables) {
  Variables known = variables;
  size_t at = 0;
  for (const auto& [name, bytes] : step.pieces) {
    if (at + bytes.size() > message.size()) return at;
    const Bytes part(&message[at], &message[at] + bytes.size());
    const bool fits =
        name.empty() ? part == bytes
                     : name == "?" || (part != bytes && known.try_emplace(name, part).first->second == part);
    if (!fits) return at;
    at += bytes.size();
  }
  if (at != message.size()) return at;
  variables = std::move(known);
  return std::nullopt;
}

bool is_bell(const Bytes& reply) {
  return reply.size() >= 24 &&
         std::all_of(&reply[16], &reply[16] + 8, [](uint8_t byte) { return byte == 0xff; });
}

class Player {
 public:
  explicit Player(TestDaemon& daemon) : daemon_(daemon) {}

  void play(const Step& step) {
    if (step.verb == "sends") return send(step);
    if (step.verb == "gets" || step.verb == "peeks") return expect_reply(step);
    if (step.verb == "closes") return programs_.at(step.who).reset();
    if (step.verb == "is-dropped") {
      if (!receive_reply(step.who, 0).empty()) throw std::runtime_error("the socket stayed open");
      return programs_.at(step.who).reset();
    }
    if (step.verb != "restarts") throw std::runtime_error("no such verb");
    daemon_.restart(SIGKILL);
    programs_.clear();
  }

  // MADs that follow from one step may come in any order.
  void expect_mads(std::vector<Step> steps) {
    while (!steps.empty()) {
      const auto envelope =
          steps[0].who == "wire" ? daemon_.wire().receive(sim::kTimeout) : guest().receive(sim::kTimeout);
      if (!envelope) throw std::runtime_error("no MAD came");
      const WireDatagram datagram = encode_wire(*envelope);
      const Bytes message(datagram.begin(), datagram.end());
      const auto fitting =
          std::ranges::find_if(steps, [&](const Step& step) { return !mismatch(step, message, variables_); });
      if (fitting == steps.end()) refuse(steps[0], message);
      steps.erase(fitting);
    }
  }

 private:
  [[noreturn]] void refuse(const Step& step, const Bytes& message) {
    throw std::runtime_error(fmt::format("the piece at byte {} differs in\n{:02x}",
                                         mismatch(step, message, variables_).value_or(0),
                                         fmt::join(message, "")));
  }

  GuestLink& guest() { return guest_ ? *guest_ : guest_.emplace(daemon_.guest_socket()); }

  void send(const Step& step) {
    Bytes message;
    for (const auto& [name, bytes] : step.pieces) {
      const Bytes& part = name.empty() ? bytes : variables_.at(name);
      message.insert(message.end(), part.begin(), part.end());
    }
    if (step.who == "wire") return daemon_.wire().send_datagram(message);
    if (step.who == "guest") return test::send(guest(), decode_wire(message).value_or(Envelope{}));
    UniqueFd& socket = programs_[step.who];
    if (!socket) socket = connect_unix(daemon_.runtime_file("cm"), SOCK_SEQPACKET);
    if (::send(socket.get(), message.data(), message.size(), MSG_NOSIGNAL) < 0)
      throw std::runtime_error(errno_text());
  }

  // Empty once the daemon has hung up.
  Bytes receive_reply(const std::string& who, int flags) {
    const int socket = programs_.at(who).get();
    if (!sim::wait_for_fd(socket, POLLIN, sim::Clock::now() + sim::kTimeout))
      throw std::runtime_error("nothing came");
    Bytes reply(65'536);
    reply.resize(std::max<ssize_t>(0, ::recv(socket, reply.data(), reply.size(), flags)));
    return reply;
  }

  void expect_reply(const Step& step) {
    for (;;) {
      const Bytes reply = receive_reply(step.who, step.verb == "peeks" ? MSG_PEEK : 0);
      if (!mismatch(step, reply, variables_)) return;
      // The library minds a missing bell, but not one too many.
      if (step.verb == "peeks" || !is_bell(reply)) refuse(step, reply);
    }
  }

  TestDaemon& daemon_;
  std::map<std::string, UniqueFd> programs_;
  std::optional<GuestLink> guest_;
  Variables variables_;
};

}  // namespace

std::vector<std::string> lines_of(const std::string& path) {
  std::vector<std::string> lines;
  std::istringstream text(read_file(path));
  for (std::string line; std::getline(text, line);) {
    if (!line.empty() && line[0] != '#') lines.push_back(line);
  }
  if (lines.empty()) throw std::runtime_error("cannot read " + path + "; run this test with meson test");
  return lines;
}

void replay(const std::string& path, TestDaemon& daemon) {
  std::vector<Step> steps;
  for (const std::string& line : lines_of(path)) steps.push_back(parse_step(line));
  Player player(daemon);
  for (auto step = steps.begin(); step != steps.end();) {
    const auto is_like_mad = [&](const Step& other) {
      return other.verb == "gets" && other.who == step->who && (other.who == "wire" || other.who == "guest");
    };
    const auto after_mads = std::find_if_not(step, steps.end(), is_like_mad);
    try {
      after_mads == step ? player.play(*step) : player.expect_mads({step, after_mads});
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("{}:\n{}\n{}", path, step->line, error.what()));
    }
    step = std::max(step + 1, after_mads);
  }
  expect_nothing_waiting(daemon.wire());
}

}  // namespace madmux::test
