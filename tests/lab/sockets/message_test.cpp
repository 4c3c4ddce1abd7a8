#include "src/base/received_datagram.hpp"
#include "tests/lab/sockets/fixture.hpp"

namespace madmux::lab {
namespace {

std::pair<std::string, madmux_message> receive_with_details(const Socket& socket, int flags = 0) {
  char text[64];
  madmux_message details{};
  const size_t length = socket.recv(text, sizeof text, &details, flags);
  return {{text, length}, details};
}

TEST_F(Sockets, UnreadMessagesGoWithTheDescriptor) {
  Link link = connect();
  for (const char* text : {"one\n", "two\n", "three\n", "four\n"}) link.peer->send(text);
  EXPECT_EQ(receive_text(link.socket.get(), MSG_PEEK), "one\n");
  link.socket = Socket(::dup(link.socket.get()));
  EXPECT_EQ(receive_text(link.socket.get()), "one\n");

  const LocalPair pipe;
  pass_socket(pipe.near.get(), link.socket.get());
  link.socket = {};
  link.socket = take_socket(pipe.far.get());
  EXPECT_EQ(receive_text(link.socket.get()), "two\n");

  const pid_t stranger = in_child([&] {
    ::dup2(link.socket.get(), STDIN_FILENO);
    ::dup2(link.socket.get(), STDOUT_FILENO);
    require(::execlp("dd", "dd", "bs=100", "count=2", "status=none", nullptr) == 0, "exec");
  });
  link.socket = {};
  EXPECT_EQ(text_of(link.peer->receive()), "three\n");
  EXPECT_EQ(text_of(link.peer->receive()), "four\n");
  EXPECT_EQ(status_of(stranger), 0);
  link.peer->await_disconnect();
}

TEST_F(Sockets, AnEmptyMessageIsNotTheEnd) {
  const Link link = connect();
  link.peer->send("");
  link.peer->send("after");
  EXPECT_EQ(receive_with_details(link.socket).second.flags, 0U);
  EXPECT_EQ(receive_with_details(link.socket).first, "after");
  send_text(link.socket.get(), "");
  EXPECT_EQ(link.peer->receive().size(), 0U);
  EXPECT_TRUE(link.echoes());
}

TEST_F(Sockets, ImmediateDataGoesBothWaysExceptOnIwarp) {
  const Link link = connect();
  const auto send = [&] { link.socket.send("out", 3, {MADMUX_IMMEDIATE, 0x01020304, 0, 0}); };
  if (link.socket.query().iwarp) {
    EXPECT_EQ(failure_of(send), EOPNOTSUPP);
    EXPECT_TRUE(link.echoes());
    return;
  }
  send();
  ibv_wc completion{};
  EXPECT_EQ(text_of(link.peer->receive(&completion)), "out");
  EXPECT_EQ(ntohl(completion.imm_data), 0x01020304U);

  for (const uint32_t value : {0x0a0b0c0dU, 2U}) link.peer->send(view_of("in"), IBV_WR_SEND_WITH_IMM, value);
  for (const int flags : {int{MSG_PEEK}, 0}) {
    const auto [text, details] = receive_with_details(link.socket, flags);
    EXPECT_EQ(std::tuple(text, details.flags, details.value),
              std::tuple("in", MADMUX_IMMEDIATE, 0x0a0b0c0dU));
  }
  EXPECT_EQ(receive_text(link.socket.get()), "in");
}

TEST_F(Sockets, AHolderThatPeeksCannotChangeAMessagesDetails) {
  const Link link = connect();
  link.peer->send("");
  const UniqueFd details = receive_datagram(link.socket.get(), nullptr, 0, MSG_PEEK).descriptor;
  ASSERT_TRUE(details);
  EXPECT_NE(::ftruncate(details.get(), 0), 0);
  EXPECT_LT(::pwrite(details.get(), "x", 1, 0), 0);
}

TEST_F(Sockets, TheLastCloseDeliversWhatWasSent) {
  Link link = connect();
  link.peer->send("never read");
  ASSERT_TRUE(becomes_readable(link.socket.get()));
  for (size_t i = 0; i < Plain::kDepth; ++i) send_text(link.socket.get(), std::to_string(i));
  link.socket = {};
  link.peer->await_disconnect();
  for (size_t i = 0; i < Plain::kDepth; ++i) ASSERT_EQ(text_of(link.peer->receive()), std::to_string(i));
}

// More than the socket holds, so that the proxy still has some when the peer leaves.
TEST_F(Sockets, ADisconnectIsAnEndOfFileAfterTheLastMessage) {
  listen({2048, 200, 0, 0, {}});
  const Link link = connect();
  const auto message = [](int number) { return std::to_string(number) + std::string(2000, '.'); };
  for (int i = 0; i < 200; ++i) link.peer->send(message(i));
  link.peer->disconnect();
  for (int i = 0; i < 200; ++i) ASSERT_EQ(receive_text(link.socket.get()), message(i));
  EXPECT_EQ(receive_text(link.socket.get()), "");
  EXPECT_EQ(receive_with_details(link.socket).second.flags, MADMUX_END);
  EXPECT_EQ(link.socket.error(), 0);
  EXPECT_EQ(failure_of([&] { send_text(link.socket.get(), "late"); }), EPIPE);
  EXPECT_EQ(link.socket.query().receives, 200);
}

TEST_F(Sockets, AnErrorComesAfterTheLastMessageToo) {
  listen({100, 0, 0, 0, {}});
  const Link link = connect();
  link.peer->send("good");
  link.peer->send(std::string(101, 'x'));
  await_end(link.socket);
  EXPECT_EQ(receive_with_details(link.socket).first, "good");
  EXPECT_NE(link.socket.error(), 0);
  EXPECT_EQ(failure_of([&] { receive_with_details(link.socket); }), link.socket.error());
}

// On RoCE the peer waits and tries again. iWARP cannot, and that must not look like a disconnect.
TEST_F(Sockets, APeerBeyondItsCreditsLosesNothingInSilence) {
  listen({2048, 4, 0, 0, {}});
  const Link link = connect();
  for (size_t i = 0; i < Plain::kDepth; ++i) failure_of([&] { link.peer->send(std::string(2048, char(i))); });
  size_t count = 0;
  for (; count < Plain::kDepth; ++count) {
    const std::string text = receive_text(link.socket.get());
    if (text.empty()) break;
    ASSERT_EQ(text, std::string(2048, char(count)));
  }
  EXPECT_TRUE(count == Plain::kDepth || (link.socket.query().iwarp && link.socket.error() != 0)) << count;
}

TEST_F(Sockets, TheProxysDeathIsAnError) {
  use_own_proxy();
  const Link link = connect();
  link.peer->send("before");
  ASSERT_TRUE(becomes_readable(link.socket.get()));
  ASSERT_EQ(::kill(link.socket.query().proxy_pid, SIGKILL), 0);
  await_end(link.socket);
  EXPECT_EQ(receive_with_details(link.socket).first, "before");
  EXPECT_EQ(failure_of([&] { receive_with_details(link.socket); }), EOWNERDEAD);
  EXPECT_EQ(failure_of([&] { listener.next(); }), EOWNERDEAD);
  link.peer->await_disconnect();
}

}  // namespace
}  // namespace madmux::lab
