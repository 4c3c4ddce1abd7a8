// Notes: events that a program asks for, at once or when a neighbour has answered.

#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

CM_SUITE(Notes);

constexpr uint32_t kNetdev = 4;

Note awaiting(madmux_id id, uint32_t token, const Gid& neighbour = kPeer) {
  Note note{.id = id, .token = token, .timeout_ms = 2000, .netdev = kNetdev};
  std::ranges::copy(neighbour.bytes, note.neighbour.raw);
  return note;
}

struct NoteScene : Scene {
  explicit NoteScene(bool restarts, Stage stage = Stage::Idle, HostLimits limits = {})
      : Scene(restarts, limits) {
    event_channel = open_event_channel();
    reach(stage);
  }
  std::string finds(uint32_t netdev, const Gid& neighbour) {
    host.neighbour_found(netdev, neighbour);
    return news();
  }
};

TEST_P(Notes, KeepTheirPlaceAmongAnIdsEvents) {
  NoteScene s(GetParam(), Stage::Connecting);
  s.must(Note{s.id, 7});
  s.send(s.peer, s.peer.message(Kind::Rep));
  EXPECT_EQ(s.after(Note{s.id, 8}), "note(7) response note(8) >responded");
}

TEST_P(Notes, ComeAlsoForAnIdWhoseEventsAreHeldBackOrOver) {
  for (const Stage stage : {Stage::Requested, Stage::Closed}) {
    NoteScene s(GetParam(), stage);
    EXPECT_EQ(s.after(Note{s.id, 7}), "note(7)");
  }
}

TEST_P(Notes, OfARawEndpointEndWithItAndAreNoLostMads) {
  Scene s(GetParam());
  const madmux_id raw = s.must(RawCreate{}).id;
  s.must(Note{raw, 7});
  EXPECT_EQ(s.after(Destroy{raw}), "");
  EXPECT_EQ(s.host.drops("client_gone"), 0U);
}

TEST_P(Notes, BeyondEightForAnIdNeedRoomInItsOwnersQueue) {
  NoteScene s(GetParam(), Stage::Idle, {.queued_mads = 10});
  const auto notes_that_fit = [&](madmux_id id) {
    int count = 0;
    while (count < 20 && s.call(Note{id, 1}).error == 0) ++count;
    return count;
  };
  EXPECT_EQ(notes_that_fit(s.id), 10);
  EXPECT_EQ(notes_that_fit(s.create()), 8);
  EXPECT_EQ(s.host.refusals("client_queue_full"), 2U);
  EXPECT_EQ(s.call(Note{s.id, 1}).error, MADMUX_E_LIMIT);
  s.news();
  EXPECT_EQ(notes_that_fit(s.id), 10);
}

TEST_P(Notes, TellOfAFailureThatNobodyWaitsFor) {
  NoteScene s(GetParam(), Stage::Resolved);
  EXPECT_EQ(s.after({Accept{s.id}, RecordHeader::kNoted}), "") << "a call that has crossed an event";
  s.must({with_qp(Connect{s.id}, 0x1000000), RecordHeader::kNoted});
  const madmux_event note = s.take_event();
  EXPECT_EQ(std::tuple(+note.type, note.id, +note.cause, static_cast<int>(note.status)),
            std::tuple(+MADMUX_EVENT_RESULT, s.id, +MADMUX_CALL_CONNECT, -MADMUX_E_INVALID));
  EXPECT_EQ(s.after({with_qp(Connect{s.id}), RecordHeader::kNoted}), "REQ >connecting");
}

TEST_P(Notes, WaitForTheirNeighbourOnTheirNetdev) {
  NoteScene s(GetParam());
  const madmux_id same = s.create(), other = s.create();
  s.must(awaiting(same, 2));
  s.must(awaiting(other, 3, ipv4(3)));
  EXPECT_EQ(s.after(awaiting(s.id, 1)), "");
  EXPECT_EQ(s.finds(kNetdev + 1, kPeer), "");
  EXPECT_EQ(s.finds(kNetdev, kPeer), "note(1) note(2)");
  EXPECT_EQ(s.finds(kNetdev, kPeer), "");
  EXPECT_EQ(s.timeline(), "2.0s note(3):110");
}

TEST_P(Notes, StopWaitingAtTheNextNoteOrTheEndOfTheirId) {
  NoteScene s(GetParam());
  const madmux_id destroyed = s.create();
  s.must(awaiting(destroyed, 1));
  s.must(Destroy{destroyed});
  s.must(awaiting(s.id, 2));
  EXPECT_EQ(s.after(Note{s.id, 3}), "note(3)");
  EXPECT_EQ(s.finds(kNetdev, kPeer), "");
  EXPECT_EQ(s.timeline(), "");
}

TEST_P(Notes, StopWaitingAtTheOutcomeOfACall) {
  NoteScene s(GetParam(), Stage::Resolved);
  s.must(awaiting(s.id, 1));
  s.must({with_qp(Connect{s.id}, 0x1000000), RecordHeader::kNoted});
  EXPECT_EQ(+s.take_event().cause, +MADMUX_CALL_CONNECT);
  EXPECT_EQ(s.timeline(), "");
}

TEST_P(Notes, KeepTheirDeadlineOverARestartAndFollowTheirId) {
  NoteScene s(GetParam());
  s.must(awaiting(s.id, 1));
  const Descriptor first = std::exchange(s.event_channel, s.open_event_channel());
  s.must(import_from(first, s.id, s.event_channel));
  s.host.restart(1500ms);
  EXPECT_EQ(s.timeline(), "0.5s note(1):110");
}

}  // namespace
}  // namespace madmux::cm_test
