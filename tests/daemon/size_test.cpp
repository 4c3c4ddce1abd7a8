// The promised sizes, and what happens past a limit.

#include <sys/resource.h>

#include <ctime>
#include <set>
#include <thread>

#include "tests/daemon/common.hpp"

namespace madmux::test {
namespace {

constexpr uint32_t kQueuedMads = 4096;

Gid numbered_gid(uint32_t number) {
  Gid address = gid("2001:db8:1::");
  for (int i = 0; i < 4; ++i) address.bytes[15 - i] = static_cast<uint8_t>(number >> 8 * i);
  return address;
}

// Whether the daemon closes the socket rather than serve it.
bool is_turned_away(GuestLink& guest, const Gid& address) {
  try {
    EXPECT_EQ(guest.register_gid(address), FrameError::Ok);
    return false;
  } catch (const std::runtime_error& error) {
    EXPECT_HAS(error.what(), "closed");
    return true;
  }
}

void expect_idle(pid_t pid) {
  clockid_t clock{};
  ASSERT_EQ(::clock_getcpuclockid(pid, &clock), 0);
  const auto used = [clock] {
    timespec time{};
    ::clock_gettime(clock, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  // A loop that spins takes all the time that it can get.
  EXPECT_TRUE(eventually([&] {
    const auto before = used();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return used() - before < std::chrono::milliseconds(4);
  }));
}

TEST(Size, TenThousandGuestsWithOneCommId) {
  constexpr uint32_t kGuests = 10'000, kDescriptors = 11'000;
  rlimit files{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &files), 0);
  if (files.rlim_max < kDescriptors)
    GTEST_SKIP() << "needs " << kDescriptors << " descriptors, and `ulimit -Hn` allows " << files.rlim_max;
  files.rlim_cur = files.rlim_max;
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &files), 0);

  TestDaemon daemon({.wire = true, .wrapper = {"prlimit", "--nofile=1024:"}});
  std::vector<GuestLink> guests;
  std::vector<Connection> connections;
  for (uint32_t i = 0; i < kGuests; ++i) {
    const End& end = connections.emplace_back(numbered_gid(i), 7, i + 1, gid("2001:db8::2")).guest;
    guests.push_back(daemon.guest());
    guests.back().write(joined({QemuFrame{.guest_gid = end.gid}.encode(), frame_of(lasting_req(end))}));
  }
  std::set<uint32_t> wire_ids;
  for (uint32_t i = 0; i < kGuests; ++i) {
    const Envelope request = expect(daemon.wire(), Kind::Req);
    End& peer = connections.at(request.source.bytes[14] << 8 | request.source.bytes[15]).peer;
    peer.learn(request);
    wire_ids.insert(peer.peer_id);
  }
  EXPECT_EQ(wire_ids.size(), kGuests);
  for (const Connection& connection : connections) send(daemon.wire(), connection.peer, Kind::Rej);
  for (uint32_t i = 0; i < kGuests; ++i)
    ASSERT_EQ(expect(guests[i], connections[i].guest, Kind::Rej).mad.get(header::local_id), i + 1);
}

TEST(Size, GuestsPastTheDescriptorLimitAreRefused) {
  TestDaemon daemon({.wrapper = {"prlimit", "--nofile=200"}});
  std::vector<GuestLink> guests;
  uint32_t served = 0;
  for (uint32_t i = 0; i < 250; ++i)
    served += is_turned_away(guests.emplace_back(daemon.guest()), numbered_gid(i)) ? 0 : 1;
  EXPECT_GE(served, 100U);
  EXPECT_LT(served, 200U);
  daemon.await_log("client_limit");
  expect_idle(daemon.process().pid());
  expect_nothing_waiting(guests[1], numbered_gid(1));

  guests[0].close();
  EXPECT_TRUE(eventually([&] {
    GuestLink next = daemon.guest();
    return !is_turned_away(next, kAlice);
  }));
}

TEST(Size, AcceptWithoutAnyDescriptorDoesNotSpin) {
  TestDaemon daemon;
  GuestLink alice = daemon.guest(kAlice);
  const pid_t pid = daemon.process().pid();
  rlimit before{};
  ASSERT_EQ(::prlimit(pid, RLIMIT_NOFILE, nullptr, &before), 0);
  const rlimit none{3, before.rlim_max};
  ASSERT_EQ(::prlimit(pid, RLIMIT_NOFILE, &none, nullptr), 0);
  GuestLink waiting = daemon.guest();
  expect_idle(pid);
  expect_nothing_waiting(alice, kAlice);
  ASSERT_EQ(::prlimit(pid, RLIMIT_NOFILE, &before, nullptr), 0);
  EXPECT_FALSE(is_turned_away(waiting, kCarol));
}

TEST(Size, AGuestHas65536ConnectionsAndThenIsRefused) {
  constexpr uint32_t kConnections = 65'536, kBatch = 256;
  TestDaemon daemon({.wire = true});
  WireLink& wire = daemon.wire();
  GuestLink alice = daemon.guest(kAlice), bob = daemon.guest(kBob);
  const End model = Connection(kAlice, 1, 1).guest;
  // Most stay half-open, which takes the same room. The last of each batch is established.
  std::vector<Connection> established;
  for (uint32_t first = 1; first <= kConnections; first += kBatch) {
    ASSERT_EQ(send_reqs(alice, lasting_req(model), first, kBatch), kBatch) << first;
    for (uint32_t i = 1; i < kBatch; ++i) expect(wire, Kind::Req);
    Connection& last = established.emplace_back(kAlice, first + kBatch - 1, first);
    expect(wire, last.peer, Kind::Req);
    pass(Kind::Rep, wire, last.peer, alice, last.guest);
    pass(Kind::Rtu, alice, last.guest, wire, last.peer);
  }

  EXPECT_EQ(daemon.figure("status", "connections"), kConnections);

  Connection outbound(kAlice, kConnections + 1, 2), inbound(kAlice, kConnections + 2, 3), of_bob(kBob, 1, 4);
  EXPECT_NE(alice.send(outbound.guest.make(Kind::Req)), FrameError::Ok);
  EXPECT_EQ(expect(alice, outbound.guest, Kind::Rej).mad.get(rej::reason), 3U);
  send(wire, inbound.peer, Kind::Req);
  EXPECT_EQ(expect(wire, inbound.peer, Kind::Rej).mad.get(rej::reason), 3U);
  daemon.await_log("connection_limit");
  establish(bob, of_bob.guest, wire, of_bob.peer);
  disconnect(wire, established.front().peer, alice, established.front().guest);
  establish(alice, outbound.guest, wire, outbound.peer);
}

TEST(Size, AStalledGuestGetsAllOf4096MadsInOrder) {
  TestDaemon daemon({.wire = true});
  WireLink& wire = daemon.wire();
  GuestLink alice = daemon.guest(kAlice), bob = daemon.guest(kBob);
  for (uint32_t id = 1; id <= kQueuedMads; ++id) send(wire, lasting_req(Connection(kAlice, id, id).peer));
  Connection of_bob(kBob, 0x10000, 0x10000);
  establish(wire, of_bob.peer, bob, of_bob.guest);
  for (uint32_t id = 1; id <= kQueuedMads; ++id) {
    End listener{.gid = kAlice, .id = id};
    expect(alice, listener, Kind::Req);
    ASSERT_EQ(listener.peer_id, id);
    send(alice, listener, Kind::Rej);
  }
  for (uint32_t id = 1; id <= kQueuedMads; ++id)
    ASSERT_EQ(expect(wire, Kind::Rej).mad.get(header::remote_id), id);
}

TEST(Size, AFullWireLosesNothing) {
  TestDaemon daemon({.wire = true});
  GuestLink alice = daemon.guest(kAlice), bob = daemon.guest(kBob);
  constexpr uint32_t kCount = kQueuedMads + 1024;  // the socket takes some
  for (uint32_t first = 1; first <= kCount; first += 256)
    ASSERT_EQ(send_reqs(alice, lasting_req(Connection(kAlice, 1, 1).guest), first, 256), 256U);
  End active{.gid = kBob, .id = 0x10000, .peer_gid = kAlice}, passive{.gid = kAlice, .id = 0x10001};
  establish(bob, active, alice, passive);
  for (uint32_t id = 1; id <= kCount; ++id)
    ASSERT_EQ(expect(daemon.wire(), Kind::Req).mad.get(header::local_id), id);
  expect_nothing_waiting(daemon.wire());
}

TEST(Size, PastItsSendQueueAGuestIsToldAndTheDaemonCanStillStop) {
  TestDaemon daemon({.wire = true, .config = R"({"limits": {"queued_mads": 64}})"});
  GuestLink alice = daemon.guest(kAlice), bob = daemon.guest(kBob);
  uint32_t first = 1;
  while (first < 60'000 && send_reqs(alice, lasting_req(Connection(kAlice, 1, 1).guest), first, 32) > 0)
    first += 32;
  daemon.await_log("send_queue_full");
  EXPECT_EQ(bob.send(Connection(kBob, 1, 1).guest.make(Kind::Req)), FrameError::Ok);
  daemon.stop();
}

}  // namespace
}  // namespace madmux::test
