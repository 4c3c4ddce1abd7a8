#include <fcntl.h>

#include "tests/lab/sockets/fixture.hpp"

namespace madmux::lab {
namespace {

TEST_F(Sockets, ARequestShowsItsAddressesAndPrivateData) {
  listen({1500, 9, 3, 0, {}});
  EXPECT_FALSE(is_readable(listener.get()));
  madmux_private_data asked{};
  madmux_socket_info info{};
  const Link link = connect(
      [&] {
        EXPECT_TRUE(becomes_readable(listener.get()));
        Socket request = listener.next(&asked);
        info = request.query();
        request.accept("welcome");
        return request;
      },
      "hello");
  EXPECT_FALSE(is_readable(listener.get()));
  EXPECT_TRUE(text_of({asked.bytes, asked.length}).starts_with("hello"));
  EXPECT_TRUE(link.peer->private_data().starts_with("welcome"));
  EXPECT_EQ(host_of(info.local), host_of(address));
  EXPECT_EQ(host_of(info.peer), host_of(address));
  EXPECT_EQ(info.local.v4.sin_port, address.v4.sin_port);
  if (!info.iwarp) {  // Its port is TCP's, which the peer's CM does not learn.
    EXPECT_EQ(info.peer.v4.sin_port, ::rdma_get_src_port(link.peer->id()));
  }
  EXPECT_EQ(std::tuple(info.message_bytes, info.receives, info.region_mib, info.initiator_depth),
            std::tuple(1500U, 9, 3, 8));
  EXPECT_EQ(failure_of([&] { link.socket.accept(); }), EISCONN);
  EXPECT_TRUE(link.echoes());
}

TEST_F(Sockets, ARequestIsRejectedWithDataOrByClosing) {
  const Link refused = connect(
      [&] {
        Socket request = listener.next();
        request.reject("go away");
        return request;
      },
      {}, false);
  EXPECT_TRUE(refused.peer->private_data().starts_with("go away"));
  EXPECT_EQ(failure_of([&] { refused.socket.accept(); }), ECONNABORTED);
  connect([&] { return listener.next(), Socket(); }, {}, false);
}

TEST_F(Sockets, ItConnectsToAPlainListener) {
  const PlainId theirs = Plain::listen(lab_address(7790));
  auto accepted = std::async(std::launch::async, [&] { return Plain::accept(theirs); });
  madmux_private_data answer{};
  Socket socket = Socket::connect(lab_address(7790).any, {}, MADMUX_OWN_PROXY, "say this", &answer);
  const Link link{accepted.get(), std::move(socket)};
  EXPECT_TRUE(text_of({answer.bytes, answer.length}).starts_with("say this"));
  EXPECT_EQ(ntohs(link.socket.query().peer.v4.sin_port), 7790);
  EXPECT_GT(link.socket.query().initiator_depth, 0);
  send_text(link.socket.get(), "first");
  EXPECT_EQ(text_of(link.peer->receive()), "first");
  EXPECT_TRUE(link.echoes());
}

TEST_F(Sockets, ARefusedConnectGivesThePeersData) {
  const Socket pending(
      socket_result(madmux_socket_start_connect(proxy.get(), nullptr, &address.any, nullptr, nullptr, 0)));
  const Socket request = listener.next();
  EXPECT_FALSE(is_readable(pending.get()));
  request.reject("full");
  madmux_private_data answer{};
  EXPECT_EQ(failure_of([&] { pending.next(&answer); }), ECONNREFUSED);
  EXPECT_TRUE(text_of({answer.bytes, answer.length}).starts_with("full"));
  EXPECT_EQ(failure_of([&] { Socket::connect(lab_address(7791).any, {}, proxy.get()); }), ECONNREFUSED);
}

TEST_F(Sockets, AListenerOutlivesTheCrashOfAWorker) {
  const auto work = [&](bool crashes) {
    return in_child([&] {
      const Socket request = listener.next();
      if (crashes) ::raise(SIGKILL);
      request.accept();
      send_text(request.get(), receive_text(request.get()));
    });
  };
  const pid_t crasher = work(true);
  connect([] { return Socket(); }, {}, false);
  EXPECT_EQ(status_of(crasher), SIGKILL);

  const pid_t workers[] = {work(false), work(false)};
  listener = {};
  for (int served = 0; served < 2; ++served) {
    const Link link = connect([] { return Socket(); });
    link.peer->send("anyone");
    EXPECT_EQ(text_of(link.peer->receive()), "anyone");
  }
  for (const pid_t worker : workers) EXPECT_EQ(status_of(worker), 0);
}

TEST_F(Sockets, APortIsTakenUntilItsListenerIsClosed) {
  EXPECT_EQ(failure_of([&] { Socket::listen(address.any, {}, proxy.get()); }), EADDRINUSE);
  listener = {};
  listener = Socket::listen(address.any, {}, proxy.get());
  ::fcntl(listener.get(), F_SETFL, O_NONBLOCK);
  EXPECT_EQ(failure_of([&] { listener.next(); }), EAGAIN);
  EXPECT_EQ(failure_of([&] {
              Socket::listen(lab_address().any, {1U << 20, 0, 0, 0, {}}, proxy.get());
            }),
            EINVAL);
  EXPECT_EQ(failure_of([&] { Socket::listen(lab_address(445).any, {}, proxy.get()); }), EACCES);
}

TEST_F(Sockets, TheProxyEndsWithItsLastDescriptor) {
  use_own_proxy();
  Link link = connect();
  const UniqueFd process = watch_process(link.socket.query().proxy_pid);
  proxy = {};
  listener = {};
  EXPECT_TRUE(link.echoes());
  link.socket = {};
  link.peer->await_disconnect();
  link.peer.reset();
  EXPECT_TRUE(becomes_readable(process.get()));
}

}  // namespace
}  // namespace madmux::lab
