// Protocol 2, spoken without the library.

#include <map>

#include "proto/library2.hpp"
#include "src/base/unix_socket.hpp"
#include "tests/library/program.hpp"

namespace madmux::library2 {
namespace {

using namespace test;

class Speaker {
 public:
  explicit Speaker(const TestDaemon& daemon, const Hello& hello = {})
      : socket_(connect_unix(daemon.runtime_file("cm"), SOCK_SEQPACKET)) {
    write(datagram_of(hello));
    read();
  }

  void write(const Bytes& datagram) const {
    if (::send(socket_.get(), datagram.data(), datagram.size(), MSG_NOSIGNAL) < 0)
      throw std::runtime_error("send: " + errno_text());
  }

  // False once the daemon has hung up.
  bool read() {
    if (!sim::wait_for_fd(socket_.get(), POLLIN, sim::Clock::now() + sim::kTimeout))
      throw std::runtime_error("no message and no hang-up");
    Bytes datagram(kDatagramBytesMax);
    datagram.resize(std::max<ssize_t>(0, ::recv(socket_.get(), datagram.data(), datagram.size(), 0)));
    auto reader = Reader::of(datagram);
    if (!reader) return false;
    answered = reader->header.sequence;
    while (const auto record = reader->next()) {
      const auto type = static_cast<Notice>(record->header.type);
      if (type == Notice::Welcome) welcome = record->as<Welcome>();
      if (type == Notice::Range) ranges.push_back(record->as<Range>());
      if (type == Notice::Result) results[record->as<Result>().sequence] = record->as<Result>();
      if (type == Notice::Event) events.push_back(record->as<EventRecord>());
      if (type == Notice::Withdrawal) withdrawn.push_back(record->as<Withdrawal>().event);
    }
    return true;
  }

  // Sends them as one batch, and gives the last one's result.
  template <typename... Body>
  Result call(uint64_t first, const Body&... bodies) {
    Bytes datagram;
    append_bytes(datagram, Header{.sequence = first});
    (append_record(datagram, bodies), ...);
    write(datagram);
    const uint64_t last = first + sizeof...(bodies) - 1;
    while (answered < last && read()) continue;
    return results.at(last);
  }

  int fd() const { return socket_.get(); }

  Welcome welcome;
  uint64_t answered = 0;
  std::vector<Range> ranges;
  std::map<uint64_t, Result> results;
  std::vector<EventRecord> events;
  std::vector<uint64_t> withdrawn;

 private:
  UniqueFd socket_;
};

class Protocol2 : public OnTheWire {
 protected:
  static Create create(madmux_id id = 0) { return {.id = id, .port_space = MADMUX_PS_TCP}; }

  // Takes the calls 1 to 3.
  madmux_id listen() {
    const madmux_id id = speaker.ranges.at(0).first;
    must(speaker.call(1, create(id), Bind{id, {address(kHost, kPort), {}, 0}}, Listen{id}).error);
    return id;
  }

  Speaker speaker{daemon};
};

TEST_F(Protocol2, RepeatedCallsGetTheirOldOutcomesAndDoNothing) {
  const madmux_id id = speaker.ranges.at(0).first;
  const auto batch = [id](Speaker& by) { by.call(1, Destroy{id}, create(id), create(), Listen{id}); };
  batch(speaker);
  daemon.restart(SIGKILL);
  Speaker again(daemon, {.key = speaker.welcome.key});
  batch(again);
  for (const Speaker* by : {&speaker, &again}) {
    EXPECT_EQ(by->results.at(1).error, MADMUX_E_UNKNOWN_ID);
    EXPECT_EQ(by->results.at(2).error, 0);
    EXPECT_EQ(by->results.at(4).error, 0);
  }
  EXPECT_NE(speaker.results.at(3).new_id, 0U);
  EXPECT_EQ(again.results.at(3).new_id, speaker.results.at(3).new_id);
  EXPECT_EQ(again.call(5, Query{id}).error, 0);
}

TEST_F(Protocol2, ARepeatUnderAnotherNameGetsNothingOfTheFirstCall) {
  const madmux_id id = speaker.call(1, create()).new_id;
  Speaker again(daemon, {.key = speaker.welcome.key});
  const Result result = again.call(1, Export{id});
  EXPECT_EQ(result.error, MADMUX_E_TAKEN);
  EXPECT_FALSE(result.has_descriptor);
}

TEST_F(Protocol2, AnIdMustBeTheNextOfItsOwnRange) {
  const Speaker other(daemon);
  const madmux_id own = speaker.ranges.at(0).first;
  uint64_t sequence = 0;
  for (const madmux_id id : {other.ranges.at(0).first, program.listen(), own + 1, UINT64_MAX})
    EXPECT_EQ(speaker.call(++sequence, create(id)).error, MADMUX_E_INVALID) << id;
  EXPECT_EQ(speaker.call(++sequence, create(own), Destroy{own}).error, 0);
  EXPECT_EQ(speaker.call(sequence + 2, create(own)).error, MADMUX_E_INVALID);
}

TEST_F(Protocol2, RequestsComeAWindowAtATimeAndOnlyTheirOwnerTakesThem) {
  listen();
  for (uint32_t id = 1; id <= kRequestWindow + 1; ++id) send(wire, caller(id), Kind::Req);
  expect_nothing_waiting(wire);
  speaker.call(4, Skip{});
  ASSERT_EQ(speaker.events.size(), kRequestWindow);
  const Take take{speaker.events[0].number};
  EXPECT_EQ(Speaker(daemon).call(1, take).error, MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(speaker.call(5, take).error, 0);
  EXPECT_EQ(speaker.call(6, take).error, MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(speaker.events.size(), kRequestWindow + 1);

  send(wire, caller(2).make_timeout_rej());
  ASSERT_TRUE(speaker.read());
  EXPECT_EQ(speaker.withdrawn, std::vector{speaker.events[1].number});
}

TEST_F(Protocol2, EventsWaitForTheCallsThatTheHelloNames) {
  listen();
  for (uint32_t id = 1; id <= 2; ++id) send(wire, caller(id), Kind::Req);
  while (speaker.events.size() < 2) speaker.read();
  Speaker again(daemon, {.key = speaker.welcome.key, .events_after = 5});
  again.call(4, Skip{});
  EXPECT_TRUE(again.events.empty());
  again.call(5, Take{speaker.events[0].number});
  ASSERT_EQ(again.events.size(), 1U);
  EXPECT_EQ(again.events[0].number, speaker.events[1].number);
}

TEST_F(Protocol2, OnlyTheProcessThatOpenedAContextSpeaksForItOrReturnsToIt) {
  const madmux_id listener = listen();
  Bytes destroy;
  append_bytes(destroy, Header{.sequence = 4});
  append_record(destroy, Destroy{listener});
  const pid_t child = ::fork();
  if (child == 0) {
    speaker.write(destroy);
    ::_exit(Speaker(daemon, {.key = speaker.welcome.key}).welcome.error == MADMUX_E_LOST ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(speaker.call(4, Query{listener}).error, 0);
  EXPECT_EQ(daemon.figure("stats", "bad_frame"), 1U);
}

TEST_F(Protocol2, AListenerThatIsInheritedAfterATakeInVersion1IsStillRestored) {
  Speaker parent(daemon, {.is_heritable = 1});
  const madmux_id id = parent.ranges.at(0).first;
  must(parent.call(1, create(id), Bind{id, {address(kHost, kPort), {}, 0}}, Listen{id}).error);
  EXPECT_EQ(speaker.call(1, Import{speaker.welcome.key, id}).error, MADMUX_E_TAKEN);
  send(wire, caller(1), Kind::Req);
  while (parent.events.empty()) parent.read();

  const UniqueFd old = connect_unix(daemon.runtime_file("cm"), SOCK_SEQPACKET);
  library::Request request{.op = library::Op::Hello,
                           .small = static_cast<uint32_t>(library::ContextRole::Returning)};
  request.body.key = parent.welcome.key;
  for (const library::Op op : {library::Op::Hello, library::Op::TakeEvent}) {
    request.op = op;
    request.sequence = op == library::Op::Hello ? 0 : 4;
    library::Reply reply;
    ::send(old.get(), &request, sizeof request, 0);
    ASSERT_TRUE(sim::wait_for_fd(old.get(), POLLIN, sim::Clock::now() + sim::kTimeout));
    ASSERT_GT(::recv(old.get(), &reply, sizeof reply, 0), 0);
    must(reply.error);
  }
  must(speaker.call(2, Import{parent.welcome.key, id}).error);
  daemon.restart(SIGKILL);
  EXPECT_EQ(Speaker(daemon, {.key = speaker.welcome.key}).call(3, Query{id}).error, 0);
}

TEST_F(Protocol2, AnUnknownCallIsRefusedAndTheRestCarriedOut) {
  EXPECT_EQ(speaker.call(1, Bare<Op{100}>{}, Bare<Op::Hello>{}, GetPort{}).error, 0);
  EXPECT_EQ(speaker.results.at(1).error, MADMUX_E_VERSION);
  EXPECT_EQ(speaker.results.at(2).error, MADMUX_E_VERSION);
}

TEST_F(Protocol2, AMalformedBatchCostsItsSenderTheContext) {
  const Bytes good = datagram_of(GetPort{1}, 2);
  Bytes too_many = good, too_long = good;
  for (size_t calls = 1; calls <= kCallWindow; ++calls) append_record(too_many, Skip{});
  append_bytes(too_long, RecordHeader{static_cast<uint8_t>(Op::Skip), 0, kDatagramBytesMax});
  too_long.resize(too_long.size() + kDatagramBytesMax);
  const std::vector<Bytes> malformed{Bytes(good.begin(), good.end() - 1),
                                     Bytes(good.begin(), good.begin() + 9),
                                     datagram_of(Skip{}, 1),
                                     datagram_of(Skip{}, UINT64_MAX),
                                     too_many,
                                     too_long};
  for (size_t i = 0; i < malformed.size(); ++i) {
    Speaker rogue(daemon);
    rogue.call(1, Skip{});
    rogue.write(malformed[i]);
    EXPECT_FALSE(rogue.read()) << i;
    EXPECT_EQ(Speaker(daemon, {.key = rogue.welcome.key}).welcome.error, MADMUX_E_LOST) << i;
  }
  EXPECT_EQ(daemon.figure("stats", "bad_frame"), malformed.size());
}

TEST_F(Protocol2, AProgramThatDoesNotReadIsMadeToWaitAndLosesNothing) {
  uint64_t sent = 0;
  for (int refusals = 0; refusals < 3;) {
    const Bytes datagram = datagram_of(GetPort{}, sent + 1);
    if (::send(speaker.fd(), datagram.data(), datagram.size(), MSG_DONTWAIT) > 0) {
      refusals = 0;
      ASSERT_LT(++sent, 100'000U);
    } else {
      ++refusals;
      program.bind(program.create(), kHost, 0);
    }
  }
  while (speaker.answered < sent) ASSERT_TRUE(speaker.read());
  EXPECT_EQ(speaker.results.size(), sent);
}

TEST_F(Protocol2, TheLastCallsOfAProgramThatLeavesAnswersUnreadStillCount) {
  auto leaving = std::make_unique<Speaker>(std::move(speaker));
  const madmux_id listener = leaving->ranges.at(0).first;
  leaving->call(1, create(listener), Bind{listener, {address(kHost, kPort), {}, 0}}, Listen{listener});
  End peer = caller(7);
  send(wire, peer, Kind::Req);
  ASSERT_TRUE(leaving->read());
  const EventRecord request = leaving->events.at(0);
  leaving->write(datagram_of(Take{request.number}, 4));
  ASSERT_TRUE(sim::wait_for_fd(leaving->fd(), POLLIN, sim::Clock::now() + sim::kTimeout));
  {
    const Stall stall(daemon);
    leaving->write(datagram_of(GetPort{}, 5));
    leaving->write(datagram_of(Reject{request.event.id, refusal(24, {}, {})}, 6));
    leaving.reset();
  }
  EXPECT_EQ(expect(wire, peer, Kind::Rej).mad.get(rej::reason), 24U);
}

}  // namespace
}  // namespace madmux::library2
