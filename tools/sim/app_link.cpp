#include "tools/sim/app_link.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <cstring>
#include <sstream>

#include "proto/describe.hpp"
#include "src/base/result.hpp"

namespace madmux::sim {
namespace {

using namespace std::chrono_literals;

constexpr size_t kLineBytesMax = 4096, kEventsMax = 65536;
constexpr std::string_view kRequestEvent = "CONNECT_REQUEST", kTimewaitEvent = "TIMEWAIT_EXIT";

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  SocketAddress(const Gid& gid, uint16_t port) {
    storage.ss_family = gid.is_ipv4() ? AF_INET : AF_INET6;
    v4().sin_port = htons(port);  // in the same place in both
    if (gid.is_ipv4()) std::memcpy(&v4().sin_addr, &gid.bytes[12], 4);
    if (!gid.is_ipv4()) std::memcpy(&v6().sin6_addr, gid.bytes.data(), 16);
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  sockaddr_in& v4() { return *reinterpret_cast<sockaddr_in*>(&storage); }
  sockaddr_in6& v6() { return *reinterpret_cast<sockaddr_in6*>(&storage); }
};

bool is_among(std::string_view word, std::string_view words) {
  return !word.empty() && fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos &&
         word.find(' ') == std::string::npos;
}

// Private data and the numbers of struct rdma_conn_param.
AppValues take_parameters(Statement& statement) {
  AppValues values;
  for (const char* name : {"data", "text"}) {
    const auto word = statement.take(name);
    if (!word) continue;
    const auto bytes =
        name[0] == 'd' ? parse_bytes(*word) : std::vector<uint8_t>(word->text.begin(), word->text.end());
    if (bytes.size() > UINT8_MAX) throw Mistake(word->place, "librdmacm takes 255 bytes at most");
    values["data"] = to_hex(bytes);
  }
  if (const auto qpn = statement.take("qpn")) values["qpn"] = std::to_string(parse_number(*qpn, 0xffffff));
  for (const char* name :
       {"responder_resources", "initiator_depth", "flow_control", "retry_count", "rnr_retry_count", "srq"}) {
    if (const auto word = statement.take(name)) values[name] = std::to_string(parse_number(*word, UINT8_MAX));
  }
  return values;
}

std::string line_of(std::string text, const AppValues& values) {
  for (const auto& [name, value] : values) text += fmt::format(" {}={}", name, value);
  return text;
}

// Without the zeros that pad private data.
std::string summary_of(const AppEvent& event) {
  AppValues values = event.values;
  std::erase_if(values,
                [](const auto& entry) { return entry.second.find_first_not_of('0') == std::string::npos; });
  if (const auto data = values.find("data"); data != values.end())
    data->second.resize((data->second.find_last_not_of('0') | 1) + 1, '0');
  return line_of(event.name, values);
}

void compare(const AppEvent& wanted, const AppEvent& got) {
  std::vector<Comparison> rows{{"event", wanted.name, got.name, wanted.name != got.name}};
  for (const auto& [name, value] : wanted.values) {
    const auto found = got.values.find(name);
    std::string received = found == got.values.end() ? "" : found->second;
    if (name == "data") received.resize(std::min(received.size(), value.size()));
    rows.push_back({name, value, received, value != received});
  }
  const auto first = std::ranges::find(rows, true, &Comparison::differs);
  if (first == rows.end()) return;
  throw Mismatch(fmt::format("expected {}={}, and the application got: {}", first->field, first->wanted,
                             summary_of(got)),
                 rows);
}

}  // namespace

Gid source_towards(const Gid& destination) {
  SocketAddress address(destination, 4791);
  const UniqueFd probe(
      ::socket(address.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));  // it sends nothing
  if (!probe || ::connect(probe.get(), address.get(), address.size) != 0 ||
      ::getsockname(probe.get(), address.get(), &address.size) != 0) {
    throw std::runtime_error(fmt::format("no route to {}: {}; add one, or give -D tester=ADDRESS",
                                         destination.to_ip_string(), errno_text()));
  }
  return destination.is_ipv4() ? Gid::from_ipv4(reinterpret_cast<const uint8_t*>(&address.v4().sin_addr))
                               : Gid::from_bytes(address.v6().sin6_addr.s6_addr);
}

UniqueFd dial_app(const Gid& address, uint16_t port, Clock::time_point deadline,
                  const std::function<void(Wait)>& pause) {
  for (int unanswered = ETIMEDOUT;; pause(100ms), unanswered = ECONNREFUSED) {
    SocketAddress place(address, port);
    UniqueFd socket(::socket(place.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    int error = socket && ::connect(socket.get(), place.get(), place.size) == 0 ? 0 : errno;
    while (error == EINPROGRESS && Clock::now() < deadline) {
      pause(2ms);
      socklen_t size = sizeof error;
      if (wait_for_fd(socket.get(), POLLOUT, {}))
        ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    }
    const int on = 1;
    if (error == 0 && ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0)
      return socket;
    if (error == ECONNREFUSED && Clock::now() < deadline) continue;
    throw std::runtime_error(
        fmt::format("cannot connect to TCP port {} of {}: {}; start madmux-sim-app there", port,
                    address.to_ip_string(), errno_text(error == EINPROGRESS ? unanswered : error)));
  }
}

AppCall AppCall::parse(Statement statement) {
  const Word& verb = statement.words[1];
  if (!is_among(verb.text, "listen connect accept reject establish notify disconnect destroy"))
    reject(verb, "one of listen, connect, accept, reject, establish, notify, disconnect, destroy, expect");
  statement.expect_words(2, 2, fmt::format("NAME {} [OPTION=VALUE...]", verb.text));
  AppCall call{verb.text};
  if (is_among(call.verb, "connect accept reject")) call.values = take_parameters(statement);
  if (call.makes_id()) {
    const auto service = statement.take("service");
    if (!service) throw std::invalid_argument("give service=tcp:PORT or service=udp:PORT");
    const uint64_t id = parse_service(*service);
    if (port_space_of(id) != PortSpace::Tcp && port_space_of(id) != PortSpace::Udp)
      reject(*service, "tcp:PORT or udp:PORT");
    call.values["space"] = std::to_string(id >> 16);
    call.values["port"] = std::to_string(id & 0xffff);
  }
  if (call.verb == "connect") {
    const auto to = statement.take("to", parse_gid);
    if (!to) throw std::invalid_argument("give to=ADDRESS");
    call.values["to"] = to->to_ip_string();
  }
  statement.expect_no_options();
  return call;
}

AppEvent AppEvent::parse(Statement statement, const Variables& variables) {
  constexpr std::string_view kEvents =
      "CONNECT_REQUEST CONNECT_RESPONSE ESTABLISHED REJECTED UNREACHABLE CONNECT_ERROR DISCONNECTED "
      "TIMEWAIT_EXIT "
      "ADDR_ERROR ROUTE_ERROR";
  const Word& name = statement.words[2];
  if (!is_among(name.text, kEvents)) reject(name, fmt::format("'nothing' or one of {}", kEvents));
  AppEvent event{name.text, take_parameters(statement), Timing::parse(statement, variables)};
  if (const auto status = statement.take("status"))
    event.values["status"] =
        status->text == "timeout" ? status->text : std::to_string(parse_number(*status, INT32_MAX));
  for (const char* number : {"qkey", "peer_port"}) {
    if (const auto word = statement.take(number))
      event.values[number] = std::to_string(parse_number(*word, UINT32_MAX));
  }
  if (const auto peer = statement.take("peer", parse_gid)) event.values["peer"] = peer->to_ip_string();
  statement.expect_no_options();
  return event;
}

AppLink::AppLink(Stage& stage, std::string name, const Gid& address, uint16_t port)
    : stage_(stage),
      name_(std::move(name)),
      socket_(dial_app(address, port, stage.deadline({}), [&](Wait wait) { stage.pause(wait); })) {
  stage_.watch(socket_.get(), [this] { read_lines(); });
}

void AppLink::read_lines() {
  std::array<char, kLineBytesMax> buffer;
  const ssize_t got = ::read(socket_.get(), buffer.data(), buffer.size());
  if (got < 0 && errno == EAGAIN) return;
  if (got <= 0)
    throw std::runtime_error(fmt::format("the application '{}' has hung up; see what it has printed", name_));
  partial_.append(buffer.data(), got);
  for (size_t end; (end = partial_.find('\n')) != std::string::npos; partial_.erase(0, end + 1))
    take_line(partial_.substr(0, end));
  if (partial_.size() > kLineBytesMax || events_.size() > kEventsMax)
    throw std::runtime_error(fmt::format("the application '{}' says too much; is it madmux-sim-app?", name_));
}

void AppLink::take_line(const std::string& line) {
  std::istringstream words(line);
  AppEvent event{.name = {}, .came = Clock::now()};
  words >> event.name;
  for (std::string word; words >> word;) {
    const size_t equals = std::min(word.find('='), word.size() - 1);
    event.values[word.substr(0, equals)] = word.substr(equals + 1);
  }
  if (event.name == "ok" || event.name == "error") {
    if (answered_ == calls_)
      throw std::runtime_error(fmt::format("the application '{}' answers no call: {}", name_, line));
    if (event.name == "error") event.values = {{"why", line.substr(std::min<size_t>(line.size(), 6))}};
    replies_[++answered_] = std::move(event);
    return;
  }
  stage_.trace(name_, "event " + summary_of(event));
  events_.push_back(std::move(event));
}

const std::string& AppLink::id_of(const std::string& label) const {
  const auto found = ids_.find(label);
  if (found == ids_.end())
    throw std::invalid_argument(label + " has no ID yet; listen, connect or expect a CONNECT_REQUEST");
  return found->second;
}

void AppLink::call(const std::string& label, const AppCall& call) {
  AppValues values = call.values;
  if (!call.makes_id()) values["id"] = id_of(label);
  const std::string line = line_of(call.verb, values);
  stage_.trace(name_, line);
  last_step_ = Clock::now();
  if (::send(socket_.get(), (line + '\n').data(), line.size() + 1, MSG_NOSIGNAL) != std::ssize(line) + 1)
    throw std::runtime_error(
        fmt::format("the application '{}' takes no calls; see what it has printed", name_));
  const size_t number = ++calls_;
  if (!stage_.run_until(stage_.deadline({}), [&] { return answered_ >= number; }))
    throw std::runtime_error(fmt::format("the application '{}' did not answer in time", name_));
  AppEvent reply = std::move(replies_.extract(number).mapped());
  if (reply.name == "error")
    throw std::runtime_error("the application's call failed: " + reply.values["why"]);
  if (call.makes_id()) ids_[label] = reply.values["id"];
}

void AppLink::expect(const std::string& label, const AppEvent& wanted) {
  const bool is_new = wanted.name == kRequestEvent;
  const std::string id = is_new ? "" : id_of(label);
  const auto next = [&] {
    return std::ranges::find_if(events_, [&](AppEvent& event) {
      if (is_new) return event.name == kRequestEvent;
      return event.values["id"] == id && (event.name != kTimewaitEvent || wanted.name == kTimewaitEvent);
    });
  };
  if (!stage_.run_until(wanted.timing.deadline(stage_.deadline({}), last_step_),
                        [&] { return next() != events_.end(); }))
    throw std::runtime_error(fmt::format("the application got no {} in time", wanted.name));
  const auto place = next();
  AppEvent event = std::move(*place);
  events_.erase(place);
  compare(wanted, event);
  wanted.timing.check(wanted.name, event.came, std::exchange(last_step_, event.came));
  if (is_new) ids_[label] = event.values["id"];
}

void AppLink::expect_nothing(Wait wait) {
  stage_.pause(wait);
  for (const AppEvent& event : events_) {
    if (event.name != kTimewaitEvent)
      throw std::runtime_error("expected nothing, and the application got: " + summary_of(event));
  }
}

}  // namespace madmux::sim
