#include <algorithm>

#include "tests/lab/sockets/fixture.hpp"

namespace madmux::lab {
namespace {

std::span<uint8_t> bytes_in(const Region& region) { return {region.data(), region.size()}; }

madmux_transfer transfer_of(std::span<const madmux_buffer> buffers, uint64_t offset = 0, uint64_t tag = 0) {
  return {tag, offset, buffers.data(), static_cast<uint32_t>(buffers.size()), 0, 0, 0};
}

TEST_F(Sockets, ATransferJoinsAListOfThePeersBuffers) {
  const Link link = connect();
  const Region region(link.socket.get(), 8192);
  const auto theirs = link.peer->memory();
  fill(theirs, 0);
  const madmux_buffer sources[] = {link.peer->offer(9000, 3000), link.peer->offer(7, 1),
                                   link.peer->offer(100, 999)};
  const std::string expected =
      text_of(theirs.subspan(9000, 3000)) + text_of(theirs.subspan(7, 1)) + text_of(theirs.subspan(100, 999));
  const madmux_buffer sinks[] = {link.peer->offer(50000, 1500), link.peer->offer(20000, 2500)};

  // Nothing waits in between: the WRITE must see what was read, and the message what was written.
  link.socket.read(region, transfer_of(sources, 50, 1));
  link.socket.write(region, transfer_of(sinks, 50, 2));
  send_text(link.socket.get(), "done");
  EXPECT_EQ(text_of(link.peer->receive()), "done");
  EXPECT_EQ(text_of(theirs.subspan(50000, 1500)) + text_of(theirs.subspan(20000, 2500)), expected);
  EXPECT_EQ(region.wait().tag, 1U);
  EXPECT_EQ(region.wait().tag, 2U);
  EXPECT_EQ(text_of(bytes_in(region).subspan(50, 4000)), expected);
}

// More than the send queue and the region's socket hold.
TEST_F(Sockets, ManyTransfersAreUnderWayInAnEventLoop) {
  constexpr uint32_t kCount = 400, kBytes = 100;
  const Link link = connect();
  fill(link.peer->memory(), 3);
  madmux_region region{};
  ASSERT_EQ(madmux_socket_register(link.socket.get(), kCount * kBytes, &region, MSG_DONTWAIT), 0);
  for (uint32_t started = 0; started < kCount;) {
    const madmux_buffer source = link.peer->offer(started * kBytes, kBytes);
    const madmux_transfer transfer = transfer_of({&source, 1}, started * kBytes, started + 1);
    if (madmux_socket_read(link.socket.get(), &region, &transfer, MSG_DONTWAIT) == 0) {
      ++started;
      continue;
    }
    ASSERT_EQ(errno, EAGAIN);
    pollfd room{link.socket.get(), POLLOUT, 0};
    ::poll(&room, 1, -1);
  }
  ASSERT_TRUE(link.echoes());
  madmux_completion completion{};
  for (uint64_t tag = 0; tag <= kCount; ++tag) {
    ASSERT_TRUE(becomes_readable(region.fd));
    ASSERT_EQ(madmux_region_wait(&region, &completion, MSG_DONTWAIT), 0);
    ASSERT_EQ(std::pair(completion.tag, completion.error), std::pair(tag, 0));
  }
  EXPECT_EQ(std::memcmp(region.data, link.peer->memory().data(), region.size), 0);
  EXPECT_EQ(madmux_region_wait(&region, &completion, MSG_DONTWAIT), -1);
  madmux_region_free(&region);
}

TEST_F(Sockets, ASuccessorGetsTheMemoryThatADeadOwnersTransfersStillPin) {
  use_own_proxy();
  listen({0, 0, 1, 0, {}});
  const Link link = connect();
  const madmux_buffer sink = link.peer->offer(0, kMemoryBytes);
  const madmux_transfer transfer = transfer_of({&sink, 1}, 0, 1);
  const auto write_from_all_memory = [&](char byte) {
    madmux_region region{};
    require(madmux_socket_register(link.socket.get(), 1 << 20, &region, MSG_DONTWAIT) == 0, "register");
    std::memset(region.data, byte, kMemoryBytes);
    require(madmux_socket_write(link.socket.get(), &region, &transfer, 0) == 0, "write");
    return region;
  };
  // So the proxy finds both owners' commands at once.
  const pid_t proxy_pid = link.socket.query().proxy_pid;
  ASSERT_EQ(::kill(proxy_pid, SIGSTOP), 0);
  EXPECT_EQ(status_of(in_child([&] { write_from_all_memory('a'); })), 0);
  madmux_region region = write_from_all_memory('x');
  ASSERT_EQ(::kill(proxy_pid, SIGCONT), 0);

  for (uint64_t tag = 0; tag < 2; ++tag) {
    madmux_completion completion{};
    EXPECT_EQ(madmux_region_wait(&region, &completion, 0), 0);
    ASSERT_EQ(std::pair(completion.tag, completion.error), std::pair(tag, 0));
  }
  madmux_region_free(&region);
  ASSERT_TRUE(link.echoes());
  EXPECT_EQ(text_of(link.peer->memory().first(kMemoryBytes)), std::string(kMemoryBytes, 'x'));
}

TEST_F(Sockets, AnOwnersWritesOutliveIt) {
  const Link link = connect();
  const madmux_buffer sink = link.peer->offer(0, kMemoryBytes);
  const pid_t owner = in_child([&] {
    const Region region(link.socket.get(), kMemoryBytes);
    fill(bytes_in(region), 9);
    link.socket.write(region, transfer_of({&sink, 1}));
    ::raise(SIGKILL);
  });
  EXPECT_EQ(status_of(owner), SIGKILL);
  EXPECT_TRUE(link.echoes());
  std::vector<uint8_t> expected(kMemoryBytes);
  fill(expected, 9);
  EXPECT_TRUE(std::ranges::equal(link.peer->memory(), expected));
}

TEST_F(Sockets, ThePeerUsesAnOfferUntilItIsWithdrawn) {
  const Link link = connect();
  const Region region(link.socket.get(), 8192);
  link.socket.offer(region, 4000, 1000, MADMUX_PEER_READS | MADMUX_PEER_WRITES);
  const madmux_buffer offer = region.wait().offer;
  fill(link.peer->memory().first(1000), 5);
  link.peer->transfer(IBV_WR_RDMA_WRITE, 0, offer);
  link.peer->transfer(IBV_WR_RDMA_READ, 1000, offer);
  ASSERT_EQ(link.peer->settle(), IBV_WC_SUCCESS);
  const std::string written = text_of(link.peer->memory().first(1000));
  EXPECT_EQ(text_of(bytes_in(region).subspan(4000, 1000)), written);
  EXPECT_EQ(text_of(link.peer->memory().subspan(1000, 1000)), written);

  link.socket.withdraw(region, offer.key, 7);
  EXPECT_EQ(region.wait().tag, 7U);
  link.peer->transfer(IBV_WR_RDMA_READ, 0, offer);
  EXPECT_NE(link.peer->settle(), IBV_WC_SUCCESS);
}

using RoceSockets = Sockets;
using IwarpSockets = Sockets;

TEST_F(RoceSockets, AWriteCarriesImmediateDataBothWays) {
  const Link link = connect();
  const Region region(link.socket.get(), 4096);
  link.socket.offer(region, 0, 300, MADMUX_PEER_WRITES);
  link.peer->transfer(IBV_WR_RDMA_WRITE_WITH_IMM, 0, region.wait().offer, 77);
  char text[8];
  madmux_message details{};
  EXPECT_EQ(link.socket.recv(text, sizeof text, &details), 0U);
  EXPECT_EQ(std::tuple(details.flags, details.value, details.written),
            std::tuple(MADMUX_IMMEDIATE | MADMUX_WRITTEN, 77U, 300U));

  const madmux_buffer sink = link.peer->offer(0, 200);
  link.socket.write(region, {0, 0, &sink, 1, MADMUX_IMMEDIATE, 88, 0});
  ibv_wc completion{};
  link.peer->receive(&completion);
  EXPECT_EQ(std::pair(ntohl(completion.imm_data), completion.byte_len), std::pair(88U, 200U));
}

// Soft-RoCE invalidates no ordinary MR, so there nvme-rdma tries this. Soft-iWARP tells a program nothing of
// it.
TEST_F(IwarpSockets, AMessageInvalidatesAKeyBothWays) {
  const Link first = connect(), second = connect();
  const Region offered(first.socket.get(), 4096), sink(second.socket.get(), 4096);
  first.socket.offer(offered, 0, 300, MADMUX_PEER_READS);
  const madmux_buffer ours = offered.wait().offer, theirs = second.peer->offer(0, 200);
  first.peer->send(view_of("used"), IBV_WR_SEND_WITH_INV, ours.key);
  EXPECT_EQ(receive_text(first.socket.get()), "used");
  first.peer->transfer(IBV_WR_RDMA_READ, 0, ours);
  EXPECT_NE(first.peer->settle(), IBV_WC_SUCCESS);

  second.socket.send("used", 4, {MADMUX_INVALIDATE, theirs.key, 0, 0});
  EXPECT_EQ(text_of(second.peer->receive()), "used");
  second.socket.read(sink, transfer_of({&theirs, 1}));
  EXPECT_NE(failure_of([&] { sink.wait(); }), 0);
}

TEST_F(Sockets, ATransferThatFailsEndsTheConnection) {
  const Link link = connect();
  const Region region(link.socket.get(), 4096);
  madmux_buffer source = link.peer->offer(0, 100);
  EXPECT_EQ(failure_of([&] { link.socket.read(region, transfer_of({&source, 1}, 4000)); }), EFAULT);
  EXPECT_TRUE(link.echoes());
  source.key ^= 0x5500;
  link.socket.read(region, transfer_of({&source, 1}));
  EXPECT_NE(failure_of([&] { region.wait(); }), 0);
  await_end(link.socket);
  EXPECT_NE(link.socket.error(), 0);
  EXPECT_EQ(failure_of([&] { region.wait(); }), EPIPE);
}

}  // namespace
}  // namespace madmux::lab
