// The library's protocol, spoken without the library.

#include <map>
#include <random>

#include "proto/library.hpp"
#include "src/base/datagrams.hpp"
#include "src/base/unix_socket.hpp"
#include "tests/library/program.hpp"

namespace madmux::library {
namespace {

using namespace test;
using library::Bytes;

class Speaker {
 public:
  explicit Speaker(const TestDaemon& daemon)
      : Speaker(connect_unix(daemon.runtime_file("cm"), SOCK_SEQPACKET)) {}
  explicit Speaker(UniqueFd socket) : socket_(std::move(socket)) {
    send_datagram(socket_.get(), datagram_of(Hello{}));
    read();
  }

  void write(const Bytes& datagram) {
    if (!send_datagram(socket_.get(), datagram, std::exchange(to_pass, -1), nullptr, 0))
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

  int to_pass = -1;  // with the next datagram
  Welcome welcome{MADMUX_E_LOST};
  uint64_t answered = 0;
  std::vector<Range> ranges;
  std::map<uint64_t, Result> results;
  std::vector<EventRecord> events;
  std::vector<uint64_t> withdrawn;

 private:
  UniqueFd socket_;
};

struct Pair {
  Pair() {
    std::array<int, 2> ends{};
    must(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()));
    near.reset(ends[0]);
    far.reset(ends[1]);
  }
  UniqueFd near, far;
};

class Protocol : public OnTheWire {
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

TEST_F(Protocol, ACloseThatAKillInterruptsHangsUpOnlyOnceItsPortsAreFree) {
  Program heir(daemon);
  uint64_t sent = 0;
  for (; sent < 40'000; sent += 4) must(speaker.call(sent + 1, create(), create(), create(), create()).error);
  const madmux_id last = speaker.call(sent + 1, create()).new_id;
  must(speaker.call(sent + 2, Bind{last, {address(kHost, kPort), {}, 0}}, Listen{last}).error);

  ::shutdown(speaker.fd(), SHUT_WR);
  const Speaker later(daemon);  // by whose welcome the close has begun
  daemon.restart(SIGKILL);
  while (speaker.read()) continue;
  EXPECT_NO_THROW(heir.listen());
}

// rdma_destroy_id() and madmux_close() do not wait for a daemon that is away.
class ProtocolWhileAway : public Protocol {
 protected:
  void SetUp() override {
    for (; sent < 2000; sent += 4) must(speaker.call(sent + 1, create(), create(), create(), create()).error);
    holder = speaker.call(++sent, create()).new_id;
    must(speaker.call(++sent, bind(holder)).error);
    spare = speaker.call(++sent, create()).new_id;
    queried = deaf.call(1, create()).new_id;
    wanting = heir.call(1, create()).new_id;
    daemon.stop(SIGKILL);
  }
  static Bind bind(madmux_id id) { return {id, {address(kHost, kPort), {}, 0}}; }

  // Its answers find no room, so its calls stay in its socket.
  void flood() {
    const int size = 1 << 20;
    ::setsockopt(deaf.fd(), SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    for (uint64_t last = 1;; last += kCallsPerDatagramMax) {
      Bytes datagram;
      append_bytes(datagram, Header{.sequence = last + 1});
      for (size_t i = 0; i < kCallsPerDatagramMax; ++i) append_record(datagram, Query{queried});
      if (!send_datagram(deaf.fd(), datagram)) break;
    }
  }

  int bind_at_the_start(const std::function<void()>& meanwhile = [] {}) {
    heir.write(datagram_of(bind(wanting), 2));
    daemon.start();
    meanwhile();
    while (!heir.results.contains(2) && heir.read()) continue;
    return heir.results.at(2).error;
  }

  int bind_while_the_holder_leaves(int how) {
    flood();
    speaker.write(datagram_of(create(), ++sent));  // which is answered when the next begins to wait
    speaker.write(datagram_of(bind(spare), sent + 1));
    return bind_at_the_start([&] {
      while (!speaker.results.contains(sent) && speaker.read()) continue;
      ::shutdown(speaker.fd(), how);
    });
  }

  Speaker heir{daemon}, deaf{daemon};
  uint64_t sent = 0;
  madmux_id holder = 0, spare = 0, wanting = 0, queried = 0;
};

TEST_F(ProtocolWhileAway, ADestroyComesBeforeAnothersBind) {
  for (int i = 0; i < 100; ++i) speaker.write(datagram_of(create(), ++sent));  // more than one turn reads
  speaker.write(datagram_of(Destroy{holder}, ++sent));
  EXPECT_EQ(bind_at_the_start(), 0);
}

TEST_F(ProtocolWhileAway, ACloseComesBeforeAnothersBind) {
  speaker.write(datagram_of(create(), ++sent));
  ::shutdown(speaker.fd(), SHUT_WR);
  EXPECT_EQ(bind_at_the_start(), 0);
}

TEST_F(ProtocolWhileAway, AProgramThatDiedInABindOfItsOwnGivesUpItsPortFirst) {
  speaker.write(datagram_of(bind(spare), ++sent));
  ::shutdown(speaker.fd(), SHUT_RDWR);
  EXPECT_EQ(bind_at_the_start(), 0);
}

TEST_F(ProtocolWhileAway, APortThatIsKeptIsStillRefused) { EXPECT_EQ(bind_at_the_start(), MADMUX_E_IN_USE); }

TEST_F(ProtocolWhileAway, AProgramThatDoesNotReadCannotHoldUpARefusalForEver) {
  flood();
  EXPECT_EQ(bind_at_the_start(), MADMUX_E_IN_USE);
}

TEST_F(ProtocolWhileAway, AProgramThatDiesWhileItsBindWaitsGivesUpItsPortFirst) {
  EXPECT_EQ(bind_while_the_holder_leaves(SHUT_RDWR), 0);
}

TEST_F(ProtocolWhileAway, AProgramThatClosesWhileItsBindWaitsGivesUpItsPortFirst) {
  EXPECT_EQ(bind_while_the_holder_leaves(SHUT_WR), 0);
}

// The daemon cannot write the answers to a program that does not read, and so leaves the datagram in the
// socket.
TEST_F(Protocol, ADatagramThatAKillLeftUnansweredIsCarriedOutOnce) {
  uint64_t sent = 0;
  const auto ids = [this] { return daemon.figure("clients", "ids"); };
  while (send_datagram(speaker.fd(), datagram_of(create(), sent + 1)) || (ids(), ids() == sent)) {
    ASSERT_LT(++sent, 10'000U);
    if (sent % 8 == 0) ids();
  }
  ASSERT_LT(ids(), sent);
  daemon.restart(SIGKILL);
  while (!speaker.results.contains(sent)) ASSERT_TRUE(speaker.read());
  EXPECT_EQ(speaker.results.size(), sent);
  EXPECT_EQ(ids(), sent);
}

// The repeat stands for a datagram that was carried out, and that the kill left in the socket.
TEST_F(Protocol, AfterAKillACallsResultStillComesBeforeItsEvent) {
  const Note note{.id = listen(), .token = 1};
  must(speaker.call(4, note).error);
  ASSERT_EQ(speaker.events.size(), 1U);
  ASSERT_EQ(daemon.figure("clients", "ids"), 1U);  // by now it has consumed the first copy
  daemon.stop(SIGKILL);
  speaker.results.clear();
  speaker.events.clear();
  speaker.write(datagram_of(note, 4));
  daemon.start();
  while (speaker.events.empty()) ASSERT_TRUE(speaker.read());
  EXPECT_TRUE(speaker.results.contains(4));
}

TEST_F(Protocol, AnImportNeedsTheDescriptorAndNotOnlyWhatItHolds) {
  const madmux_id id = listen();
  const Pair hand_off, forged;
  speaker.to_pass = hand_off.far.get();
  const uint64_t number = speaker.call(4, Export{id, cookie_of(hand_off.near.get())}).new_id;
  Speaker other(daemon);
  uint64_t sequence = 0;
  for (const int shown : {-1, forged.near.get(), STDERR_FILENO, other.fd()}) {
    other.to_pass = shown;
    EXPECT_EQ(other.call(++sequence, Import{number}).error, MADMUX_E_TAKEN) << shown;
  }
  other.to_pass = hand_off.near.get();
  EXPECT_EQ(other.call(++sequence, Import{number}).new_id, id);
}

TEST_F(Protocol, TwoImportsDoNotWaitForEachOther) {
  Speaker other(daemon);
  const std::array<Speaker*, 2> both{&speaker, &other};
  const std::array<Pair, 2> channels;
  std::array<uint64_t, 2> numbers{};
  for (const int one : {0, 1}) {
    both[one]->to_pass = channels[one].far.get();
    numbers[one] = both[one]->call(1, OpenEventChannel{cookie_of(channels[one].near.get())}).new_id;
  }
  {
    const Stall stall(daemon);
    for (const int one : {0, 1}) {
      both[one]->to_pass = channels[1 - one].near.get();
      both[one]->write(datagram_of(Import{numbers[1 - one], 1, numbers[one]}, 2));
    }
  }
  for (Speaker* one : both) EXPECT_EQ(one->call(3, Skip{}).error, 0);
}

TEST_F(Protocol, OnlyTheEndOfASocketPairBecomesAContext) {
  const madmux_id id = listen();
  const UniqueFd dialled = connect_unix(daemon.runtime_file("cm"), SOCK_SEQPACKET),
                 unconnected(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  uint64_t sequence = 3;
  for (const int passed : {dialled.get(), unconnected.get(), STDERR_FILENO}) {
    speaker.to_pass = passed;
    EXPECT_EQ(speaker.call(++sequence, Export{id, 1}).error, MADMUX_E_INVALID) << passed;
  }
  EXPECT_EQ(speaker.call(++sequence, Query{id}).error, 0);
}

TEST_F(Protocol, ADoorAdmitsOnlyASocketThatItsSenderHasMade) {
  Pair door, own, left_behind;
  speaker.to_pass = door.far.get();
  must(speaker.call(1, OpenDoor{}).error);
  const pid_t child = ::fork();
  if (child == 0)
    ::_exit(send_datagram(door.near.get(), datagram_of(Knock{}), left_behind.far.get()) ? 0 : 1);
  int status = -1;
  ::waitpid(child, &status, 0);
  ASSERT_EQ(status, 0);
  ASSERT_TRUE(send_datagram(door.near.get(), datagram_of(Knock{}), own.far.get()));
  left_behind.far.reset();
  EXPECT_EQ(Speaker(std::move(own.near)).call(1, create()).error, 0);
  EXPECT_EQ(Speaker(std::move(left_behind.near)).welcome.error, MADMUX_E_LOST);
  EXPECT_EQ(daemon.figure("stats", "bad_frame"), 1U);
}

TEST_F(Protocol, DatagramsThatHavePiledUpAreEachCarriedOutOnce) {
  const madmux_id first = speaker.ranges.at(0).first;
  Pair door;
  uint64_t sequence = 0;
  daemon.stop(SIGKILL);
  for (madmux_id id = first; id < first + 100; ++id) {
    Bytes datagram = datagram_of(create(id), ++sequence);
    for (int more = 0; id % 25 == 0 && more < 100; ++more, ++sequence) append_record(datagram, Query{id});
    ASSERT_TRUE(send_datagram(speaker.fd(), datagram));
    if (id != first + 40) continue;
    ASSERT_TRUE(send_datagram(speaker.fd(), datagram_of(OpenDoor{}, ++sequence), door.far.get()));
  }
  daemon.start();
  for (madmux_id id = first; id < first + 100; ++id)
    EXPECT_EQ(speaker.call(++sequence, Destroy{id}).error, 0);
  ASSERT_EQ(speaker.results.size(), sequence);
  for (const auto& [call, result] : speaker.results) EXPECT_EQ(result.error, 0) << call;
}

TEST_F(Protocol, AnIdMustBeTheNextOfItsOwnRange) {
  const Speaker other(daemon);
  const madmux_id own = speaker.ranges.at(0).first;
  uint64_t sequence = 0;
  for (const madmux_id id : {other.ranges.at(0).first, program.listen(), own + 1, UINT64_MAX})
    EXPECT_EQ(speaker.call(++sequence, create(id)).error, MADMUX_E_INVALID) << id;
  EXPECT_EQ(speaker.call(++sequence, create(own), Destroy{own}).error, 0);
  EXPECT_EQ(speaker.call(sequence + 2, create(own)).error, MADMUX_E_INVALID);
}

TEST_F(Protocol, RequestsComeAWindowAtATimeAndOnlyTheirOwnerTakesThem) {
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

TEST_F(Protocol, AnythingButAHelloOfThisVersionIsToldOurs) {
  const madmux_id listener = program.listen();
  Bytes older = datagram_of(Hello{});
  older[offsetof(Preamble, version)] = 2;
  for (const Bytes& first : {older, Bytes(3), Bytes(65536), datagram_of(Destroy{listener}, 1)}) {
    const UniqueFd link = connect_unix(daemon.runtime_file("cm"), SOCK_SEQPACKET);
    ASSERT_TRUE(send_datagram(link.get(), first));
    Bytes answer(kDatagramBytesMax);
    answer.resize(std::max<ssize_t>(0, ::recv(link.get(), answer.data(), answer.size(), 0)));
    EXPECT_EQ(first_record<Welcome>(answer).value_or(Welcome{}).error, MADMUX_E_VERSION);
  }
  EXPECT_EQ(program.query(listener).state, MADMUX_STATE_LISTENING);
}

// It would take an error for the removal of its device, and end its program's connections.
TEST_F(Protocol, ARunningPreloadOfTheLastReleaseGetsNoAnswer) {
  Bytes hello(164);
  std::ranges::copy(madmux::bytes_of(Preamble{.version = 2}), hello.begin());
  hello[24] = 1, hello[26] = 136, hello[28] = 5,
  hello[156] = 1;  // a Hello with a key, which children inherit
  const UniqueFd link = connect_unix(daemon.runtime_file("cm"), SOCK_SEQPACKET);
  ASSERT_TRUE(send_datagram(link.get(), hello));
  EXPECT_EQ(::recv(link.get(), hello.data(), hello.size(), 0), 0);
}

TEST_F(Protocol, RandomCallsOnRealIdsCostOnlyTheCaller) {
  const madmux_id listener = program.listen();
  std::mt19937 random(1);
  std::vector<madmux_id> ids{listener};
  std::set<Op> succeeded;
  for (uint64_t sequence = 1; sequence <= 5'000; ++sequence) {
    const madmux_id id = ids[random() % ids.size()];
    // A plausible body gets past the first checks, and the damage then reaches the later ones.
    Bytes datagram;
    switch (random() % 6) {
      case 0: datagram = datagram_of(create(), sequence); break;
      case 1: datagram = datagram_of(RawCreate{.port_num = 1}, sequence); break;
      case 2: {
        Resolve resolve{id};
        resolve.wish.destination = address(kHost, kPort + 1);
        resolve.wish.source = address(kHost);
        datagram = datagram_of(resolve, sequence);
        break;
      }
      default:
        datagram = datagram_of(Connect{id, conn()}, sequence);
        datagram[sizeof(Header)] = random() % 4 == 0 ? 128 + random() % 10 : random() % 24;
    }
    constexpr size_t kBody = sizeof(Header) + sizeof(RecordHeader);
    if (random() % 3 == 0) datagram[kBody + random() % (datagram.size() - kBody)] = random();
    speaker.write(datagram);
    while (speaker.answered < sequence) ASSERT_TRUE(speaker.read());
    const Result& result = speaker.results.at(sequence);
    if (result.error == 0) succeeded.insert(static_cast<Op>(datagram[sizeof(Header)]));
    if (result.new_id != 0) ids.push_back(result.new_id);
    if (ids.size() > 20) ids.erase(ids.begin() + 1);
  }
  for (const Op op : {Op::Listen, Op::Connect, Op::RawRegister, Op::Note})
    EXPECT_TRUE(succeeded.contains(op)) << "no call got as far as operation " << static_cast<uint32_t>(op);
  EXPECT_EQ(program.query(listener).state, MADMUX_STATE_LISTENING);
}

TEST_F(Protocol, AnUnknownCallIsRefusedAndTheRestCarriedOut) {
  EXPECT_EQ(speaker.call(1, Bare<Op{100}>{}, Bare<Op::Hello>{}, GetPort{}).error, 0);
  EXPECT_EQ(speaker.results.at(1).error, MADMUX_E_VERSION);
  EXPECT_EQ(speaker.results.at(2).error, MADMUX_E_VERSION);
}

TEST_F(Protocol, AMalformedBatchCostsItsSenderTheContext) {
  const Bytes good = datagram_of(GetPort{1}, 2);
  Bytes too_many = good, too_long = good;
  for (size_t calls = 1; calls <= kCallsPerDatagramMax; ++calls) append_record(too_many, Skip{});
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
    EXPECT_EQ(daemon.figure("status", "clients"), 2U) << i;
  }
  EXPECT_EQ(daemon.figure("stats", "bad_frame"), malformed.size());
}

TEST_F(Protocol, AProgramThatDoesNotReadIsMadeToWaitAndLosesNothing) {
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

TEST_F(Protocol, TheLastCallsOfAProgramThatLeavesAnswersUnreadStillCount) {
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
}  // namespace madmux::library
