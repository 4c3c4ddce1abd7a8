// What a holder that is not trusted can do, and what it cannot.

#include <sys/mman.h>
#include <sys/resource.h>

#include <atomic>
#include <thread>

#include "proto/proxy.hpp"
#include "tests/lab/sockets/fixture.hpp"

namespace madmux::lab {
namespace {

using proxy::Command;
using proxy::Op;

void send_raw(const Socket& socket, const Command& command, int descriptor, ByteView body = {}) {
  const std::string datagram = text_of(bytes_of(command)) + text_of(body);
  require(send_datagram(socket.get(), view_of(datagram), descriptor), "sendmsg");
}

TEST_F(Sockets, ABadCommandCostsItsConnectionAlone) {
  const Link bystander = connect();
  const Region foreign(bystander.socket.get(), 4096);
  const madmux_buffer anywhere{0, 0, 100};
  const auto ends_with = [&](const std::function<void(const Socket&, int region)>& misbehave) {
    const Link link = connect();
    const Region region(link.socket.get(), 4096);
    misbehave(link.socket, region.fd());
    await_end(link.socket);
    link.peer->await_disconnect();
    return link.socket.error();
  };
  const auto command_ends_with = [&](Command command, ByteView body = {}) {
    return ends_with([&](const Socket& socket, int region) { send_raw(socket, command, region, body); });
  };
  EXPECT_EQ(command_ends_with({.op = Op::Listen}), EPROTO);
  EXPECT_EQ(command_ends_with({.op = Op::Send, .version = 9}), EPROTONOSUPPORT);
  EXPECT_EQ(command_ends_with({.op = Op::Write, .offset = ~uint64_t{9}}, bytes_of(anywhere)), EFAULT);
  EXPECT_EQ(ends_with([](const Socket& socket, int) { send_text(socket.get(), std::string(4097, 'x')); }),
            EMSGSIZE);
  EXPECT_EQ(ends_with([&](const Socket& socket, int) {
              socket.write(foreign, {0, 0, &anywhere, 1, 0, 0, 0});
            }),
            EBADF);
  // Were the proxy to keep the connection's own socket, that would never close.
  EXPECT_EQ(
      ends_with([](const Socket& socket, int) { send_raw(socket, {.op = Op::Register}, socket.get()); }),
      EPROTO);
  EXPECT_TRUE(bystander.echoes());
}

TEST_F(Sockets, MemoryThatCanShrinkIsRefused) {
  const Link link = connect();
  const LocalPair ends;
  const UniqueFd unsealed(::memfd_create("unsealed", 0));
  ASSERT_EQ(::ftruncate(unsealed.get(), 4096), 0);
  pass_socket(ends.near.get(), unsealed.get());
  send_raw(link.socket, {.op = Op::Register, .length = 4096}, ends.far.get());
  EXPECT_EQ(value_of<madmux_completion>(view_of(receive_text(ends.near.get()))).error, EINVAL);
  EXPECT_TRUE(link.echoes());
}

TEST_F(Sockets, AnOfferIsChargedForEveryPageThatItTouches) {
  listen({0, 0, 1, 0, {}});
  const Link link = connect();
  const Region region(link.socket.get(), (1 << 20) - 4096);
  link.socket.offer(region, 4095, 2, MADMUX_PEER_READS);
  madmux_completion outcome{};
  ASSERT_EQ(::recv(region.fd(), &outcome, sizeof outcome, 0), static_cast<ssize_t>(sizeof outcome));
  EXPECT_EQ(outcome.error, EDQUOT);
}

TEST_F(Sockets, AnOfferIsOfNoUseToAnotherConnectionsPeer) {
  const Link first = connect(), second = connect();
  const Region region(first.socket.get(), 4096);
  first.socket.offer(region, 0, 4096, MADMUX_PEER_READS);
  second.peer->transfer(IBV_WR_RDMA_READ, 0, region.wait().offer);
  EXPECT_NE(second.peer->settle(), IBV_WC_SUCCESS);
  EXPECT_TRUE(first.echoes());
}

TEST_F(Sockets, AnEarlierOwnerSeesNothingMore) {
  const Link link = connect();
  const Region earlier(link.socket.get(), 4096), later(link.socket.get(), 4096);
  fill(link.peer->memory(), 1);
  const madmux_buffer secret = link.peer->offer(0, 4096);
  link.socket.read(later, {0, 0, &secret, 1, 0, 0, 0});
  later.wait();
  EXPECT_TRUE(link.echoes());
  EXPECT_FALSE(is_readable(earlier.fd()));

  // All that it has left is its region's socket, where a command only ends that region.
  send_raw(Socket(::dup(earlier.fd())), {.op = Op::Read}, earlier.fd(), bytes_of(secret));
  EXPECT_EQ(failure_of([&] { earlier.wait(); }), EPIPE);
  EXPECT_TRUE(link.echoes());
  EXPECT_EQ(text_of({earlier.data(), earlier.size()}), std::string(4096, '\0'));
}

TEST_F(Sockets, StalledOwnersAndPeersHoldUpNoOther) {
  const Link bystander = connect(), deaf_peer = connect();
  listen({2048, 200, 0, 0, {}});
  const Link deaf_owner = connect();
  const std::string message(2000, 'x');
  for (int i = 0; i < 200; ++i) deaf_owner.peer->send(message);
  // Only the peer's receives, the proxy's buffers and the socket can take these.
  int sent = 0;
  while (::send(deaf_peer.socket.get(), message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL) > 0)
    ASSERT_LT(++sent, 2000);
  for (int i = 0; i < 10; ++i) ASSERT_TRUE(bystander.echoes());
}

TEST_F(Sockets, FloodsHoldUpNoOther) {
  const Link bystander = connect(), noisy_owner = connect(), noisy_peer = connect();
  const Region region(noisy_owner.socket.get(), 4096);
  std::atomic<bool> goes_on = true;
  auto commands = std::async(std::launch::async, [&] {
    for (madmux_completion completion; goes_on;) {
      noisy_owner.socket.withdraw(region, 0);
      while (madmux_region_wait(region.get(), &completion, MSG_DONTWAIT) == 0) continue;
    }
  });
  auto messages = std::async(std::launch::async, [&] {
    // It must not wait: Soft-iWARP may never complete a send that was posted as its connection broke.
    while (goes_on)
      noisy_peer.peer->can_send() ? noisy_peer.peer->send(std::string(2000, 'x')) : std::this_thread::yield();
  });
  EXPECT_TRUE(becomes_readable(noisy_peer.socket.get()));
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(bystander.echoes());
  goes_on = false;
  commands.get();
}

TEST_F(Sockets, AProxyThatIsShortOfDescriptorsKeepsItsConnections) {
  use_own_proxy();
  const Link link = connect();
  const rlimit few{48, 48};
  ASSERT_EQ(::prlimit(link.socket.query().proxy_pid, RLIMIT_NOFILE, &few, nullptr), 0);
  std::vector<Region> regions;
  const auto fill_up = [&] {
    while (regions.size() < few.rlim_cur) regions.emplace_back(link.socket.get(), 1);
  };
  ASSERT_EQ(failure_of(fill_up), EMFILE);
  connect([] { return Socket(); }, {}, false);
  link.socket.offer(regions.front(), 0, 1, MADMUX_PEER_READS);
  EXPECT_EQ(regions.front().wait().offer.length, 1U);
  regions.clear();
  EXPECT_TRUE(link.echoes());
}

TEST_F(Sockets, RegionsAndCompletionsAreBounded) {
  listen({0, 0, 1, 0, {}});
  const Link link = connect();
  const auto add = [&](size_t size) { return Region(link.socket.get(), size); };
  for (int again = 0; again < 3; ++again) add(1 << 20);
  EXPECT_EQ(failure_of([&] { add((1 << 20) + 1); }), EDQUOT);
  std::vector<Region> regions(MADMUX_REGIONS_MAX);
  for (Region& region : regions) region = add(1);
  EXPECT_EQ(failure_of([&] { add(1); }), EDQUOT);
  regions.resize(1);
  EXPECT_TRUE(link.echoes());

  int commands = 0;
  while (madmux_socket_withdraw(link.socket.get(), regions[0].get(), 0, 0, 0) == 0)
    ASSERT_LT(++commands, 2 * MADMUX_COMPLETIONS_MAX);
  EXPECT_GT(commands, MADMUX_COMPLETIONS_MAX);
  await_end(link.socket);
  EXPECT_EQ(link.socket.error(), ENOBUFS);
}

TEST_F(Sockets, TheLimitOnLockedMemoryGivesAClearError) {
  use_own_proxy();
  const Link link = connect();
  const rlimit small{600 * 1024, 600 * 1024};
  ASSERT_EQ(::prlimit(link.socket.query().proxy_pid, RLIMIT_MEMLOCK, &small, nullptr), 0);
  EXPECT_EQ(failure_of([&] { Region(link.socket.get(), 1 << 20); }), ENOMEM);
  connect(
      [&] {
        EXPECT_EQ(failure_of([&] { listener.next().accept(); }), ENOMEM);
        return Socket();
      },
      {}, false);
  EXPECT_NE(std::strstr(madmux_socket_strerror(ENOMEM), "RLIMIT_MEMLOCK"), nullptr);
  EXPECT_TRUE(link.echoes());
}

}  // namespace
}  // namespace madmux::lab
