// Sessions, against a peer on the wire that sees only ordinary connections.

#include <map>

#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

using Ids = std::vector<madmux_id>;

class Session : public OnTheWire {
 protected:
  // Connects that many channels. Their REQs are taken from the wire, and their ends kept in `peers`.
  Ids add(unsigned count) {
    Ids channels(count);
    std::vector<madmux_conn_params> params;
    params.reserve(count);
    for (unsigned i = 0; i < count; ++i) params.push_back(conn(pattern(1, i)));
    must(madmux_session_connect(program, session, params.data(), count, channels.data()));
    for (unsigned i = 0; i < count; ++i) {
      End& peer = peers[channels[i]] = callee(peers.size() + 1);
      const Envelope req = expect(wire, peer, Kind::Req);
      EXPECT_EQ(req.source, gid(kHost));
      EXPECT_EQ(req.mad.get(req::qpn), params[i].qp_num);
      EXPECT_EQ(req.mad.get(private_data_of(Kind::Req))[IpHeader::kSize], i);
    }
    return channels;
  }

  Ids bring_up(unsigned count) {
    Ids channels = add(count);
    for (const madmux_id channel : channels) send(wire, peers[channel], Kind::Rep);
    program.expect(MADMUX_EVENT_SESSION_RESPONSE, session);
    must(madmux_establish(program, session));
    for (const madmux_id channel : channels) expect(wire, peers[channel], Kind::Rtu);
    EXPECT_FALSE(program.expect(MADMUX_EVENT_SESSION_UP, session).is_final);
    return channels;
  }

  // The next `count` events, which must be of different IDs.
  static std::map<madmux_id, madmux_event> events_of(Program& owner, size_t count) {
    std::map<madmux_id, madmux_event> events;
    for (size_t i = 0; i < count; ++i) {
      const madmux_event event = owner.next();
      EXPECT_TRUE(events.emplace(event.id, event).second) << "a second event for " << event.id;
    }
    return events;
  }

  void disconnect_all(Program& owner, const Ids& channels) {
    must(madmux_disconnect(owner, session));
    for (const madmux_id channel : channels) expect(wire, peers[channel], Kind::Dreq);
    for (const madmux_id channel : channels) {
      send(wire, peers[channel], Kind::Drep);
      owner.expect_final(MADMUX_EVENT_DISCONNECTED, channel);
    }
    owner.expect_final(MADMUX_EVENT_DISCONNECTED, session);
    EXPECT_TRUE(is_quiet(owner));
  }

  const madmux_id session = program.resolve(kPeer);
  std::map<madmux_id, End> peers;
};

TEST_F(Session, OneEventComesWhenAllHaveAnsweredAndNotBefore) {
  const Ids channels = add(3);
  send(wire, peers[channels[2]], Kind::Rep);
  send(wire, peers[channels[0]], Kind::Rep);
  EXPECT_TRUE(is_quiet(program));
  EXPECT_EQ(madmux_establish(program, session), MADMUX_E_STATE);
  send(wire, peers[channels[1]], Kind::Rep);
  program.expect(MADMUX_EVENT_SESSION_RESPONSE, session);
  for (const madmux_id channel : channels) {
    EXPECT_EQ(program.qp_attr(channel, MADMUX_QPS_RTR).dest_qp_num, peers[channel].qpn);
    EXPECT_EQ(program.query(channel).session, session);
  }
  must(madmux_establish(program, session));
  for (const madmux_id channel : channels) expect(wire, peers[channel], Kind::Rtu);
  program.expect(MADMUX_EVENT_SESSION_UP, session);
  disconnect_all(program, channels);
}

TEST_F(Session, OneRefusalUndoesAllAndTheEventSaysWhichAndWhy) {
  const Ids channels = add(3);
  send(wire, peers[channels[0]], Kind::Rep);
  Envelope rej = peers[channels[1]].make(Kind::Rej);
  rej.mad.set(private_data_of(Kind::Rej), pattern(MADMUX_REJ_PRIVATE_DATA));
  send(wire, rej);
  expect(wire, peers[channels[0]], Kind::Rej);
  EXPECT_TRUE(is_timeout_rej(expect(wire, peers[channels[2]], Kind::Rej).mad));

  auto events = events_of(program, 4);
  const madmux_event& failed = events[session];
  EXPECT_EQ(failed.type, MADMUX_EVENT_SESSION_FAILED);
  EXPECT_EQ(failed.channel, channels[1]);
  EXPECT_EQ(failed.channel_index, 1U);
  EXPECT_EQ(failed.cause, MADMUX_EVENT_REJECTED);
  EXPECT_EQ(failed.status, 28U);
  EXPECT_EQ(data_of(failed), pattern(MADMUX_REJ_PRIVATE_DATA));
  EXPECT_TRUE(failed.is_final);
  for (const madmux_id channel : channels) EXPECT_TRUE(events[channel].is_final);
  EXPECT_TRUE(is_quiet(program));
}

TEST_F(Session, AFailedAdditionLeavesTheEarlierChannelsUp) {
  const Ids old = bring_up(2), added = add(2);
  send(wire, peers[added[0]], Kind::Rej);
  expect(wire, peers[added[1]], Kind::Rej);
  auto events = events_of(program, 3);
  EXPECT_EQ(events[session].type, MADMUX_EVENT_SESSION_FAILED);
  EXPECT_FALSE(events[session].is_final);
  disconnect_all(program, old);
}

TEST_F(Session, ChannelsAreAddedAndRemovedByEitherEnd) {
  const Ids first = bring_up(2), second = bring_up(2);
  EXPECT_EQ(program.query(session).channel_count, 4U);
  must(madmux_destroy(program, first[0]));
  expect(wire, peers[first[0]], Kind::Dreq);
  send(wire, peers[first[0]], Kind::Drep);
  send(wire, peers[second[1]], Kind::Dreq);
  expect(wire, peers[second[1]], Kind::Drep);
  program.expect_final(MADMUX_EVENT_DISCONNECTED, second[1]);
  must(madmux_destroy(program, second[1]));

  Ids left;
  for (madmux_id channel = 0; madmux_session_channel(program, session, left.size(), &channel) == 0;)
    left.push_back(channel);
  EXPECT_EQ(left, (Ids{first[1], second[0]}));
  disconnect_all(program, left);
}

TEST_F(Session, ItIsHandedOffAndSurvivesARestartAsAWhole) {
  const Ids channels = bring_up(3);
  int fd = -1;
  EXPECT_NE(madmux_export(program, channels[0], &fd), 0);
  Program heir(daemon);
  EXPECT_EQ(heir.take(program.give(session)), session);
  EXPECT_EQ(madmux_disconnect(program, channels[1]), MADMUX_E_UNKNOWN_ID);
  daemon.restart(SIGKILL);
  disconnect_all(heir, channels);
  EXPECT_TRUE(program.has_no_event());
}

TEST_F(Session, DestroyingItDisconnectsEveryChannel) {
  const Ids channels = bring_up(2);
  must(madmux_destroy(program, session));
  for (const madmux_id channel : channels) expect(wire, peers[channel], Kind::Dreq);
  EXPECT_EQ(madmux_destroy(program, channels[0]), MADMUX_E_UNKNOWN_ID);
}

TEST_F(Session, ABadChannelFailsTheCallBeforeAnyIsSent) {
  std::array params{conn(), conn(pattern(MADMUX_REQ_PRIVATE_DATA + 1))};
  Ids channels(params.size());
  EXPECT_EQ(madmux_session_connect(program, session, params.data(), 2, channels.data()), MADMUX_E_TOO_LONG);
  EXPECT_EQ(madmux_session_connect(program, session, params.data(), 0, channels.data()), MADMUX_E_INVALID);
  EXPECT_TRUE(is_quiet(program));
  bring_up(1);
}

TEST(Sessions, TheLargestComesUpAgainstAProgram) {
  const TestDaemon daemon;
  Program client(daemon), server(daemon);
  server.listen();
  const madmux_id session = client.resolve(kHost);
  std::vector<madmux_conn_params> params;
  while (params.size() < MADMUX_MAX_CHANNELS) params.push_back(conn());
  Ids channels(params.size());
  must(madmux_session_connect(client, session, params.data(), params.size(), channels.data()));
  EXPECT_EQ(client.query(channels.back()).qp_num, params.back().qp_num);
  for (size_t i = 0; i < channels.size(); ++i) server.accept(server.expect(MADMUX_EVENT_REQUEST).id);
  client.expect(MADMUX_EVENT_SESSION_RESPONSE, session);
  must(madmux_establish(client, session));
  client.expect(MADMUX_EVENT_SESSION_UP, session);
  for (size_t i = 0; i < channels.size(); ++i) server.expect(MADMUX_EVENT_ESTABLISHED);
}

}  // namespace
}  // namespace madmux::test
