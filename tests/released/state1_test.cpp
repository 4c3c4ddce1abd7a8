// No program of 0.1.0 can speak to today's daemon. So this opens their state in the core alone, and plays
// their part there, with the values that were recorded.

#include <gtest/gtest.h>

#include <bit>

#include "proto/wire.hpp"
#include "src/base/process.hpp"
#include "src/server/saved_core.hpp"
#include "tests/released/old_state.hpp"
#include "tests/released/transcript.hpp"
#include "tests/support/child.hpp"
#include "tests/support/core_in_memory.hpp"
#include "tests/support/memory_storage.hpp"
#include "tests/support/speaker.hpp"

namespace madmux::test {
namespace {

class State1 : public testing::Test, private QuietOutputs {
 protected:
  void SetUp() override {
    if (std::endian::native != std::endian::little || sizeof(long) != 8)
      GTEST_SKIP() << "the data is that of a little-endian 64-bit host";
    const std::string file = as_if_written_now(read_file("state-1/sim0-1.state"));
    now_ = Instant(std::chrono::steady_clock::now().time_since_epoch());
    storage_.put("state", {file.begin(), file.end()});
    core = std::make_unique<Core>(static_cast<CoreOutputs&>(*this), journal_, 1, boot_id());
    ASSERT_TRUE(SavedCore(*core, journal_).restore(SavedState::load(storage_, "state").value(), now_));
    ASSERT_TRUE(core->discarded().empty());
    core->set_port(
        core->port_named({"sim0"}),
        {.device = "sim0", .simulated = true, .open = true, .active = true, .node_guid = kNodeGuid});
    core->router().set_away(client("guest"), false);
    for (const char* program : {"alice", "bob", "carol"}) core->welcome(client(program), {}, now_);
    settle();
  }
  void TearDown() override { core.reset(); }

  void play(const Step& step) {
    if (step.who == "wire" || step.who == "guest") {
      step.verb == "sends" ? send_mad(step) : expect_mad(step);
    } else {
      step.who.starts_with("parcel") ? look_into_hand_off(step) : play_program(step);
    }
    settle();
  }

  // Every MAD and event that came has been asked for.
  void expect_nothing_waiting() const {
    for (const auto& [receiver, mads] : mads_) EXPECT_EQ(mads.size(), 0U) << receiver;
    for (const auto& [context, speaker] : speakers_) EXPECT_EQ(speaker.events.size(), 0U) << context;
  }

 private:
  static constexpr uint64_t kNodeGuid = 0x026d00000f849349;

  static ClientId client(const std::string& name) {
    return std::map<std::string, ClientId>{{"alice", 2},   {"bob", 3},   {"carol", 4},
                                           {"parcel1", 5}, {"guest", 7}, {"parcel2", 9}}
        .at(name);
  }

  Refusal deliver(ClientId /*guest*/, const Envelope& envelope, ClientId /*sender*/) override {
    mads_["guest"].push_back(encode_wire(envelope));
    return {};
  }
  Refusal transmit(PortId /*port*/, const Envelope& envelope, ClientId /*sender*/) override {
    mads_["wire"].push_back(encode_wire(envelope));
    return {};
  }

  // Notices for orphans are spaced out, so a moment passes.
  void settle() {
    const Instant end = now_ + std::chrono::milliseconds(1);
    while (core->next_deadline() <= end) core->advance(now_ = std::max(now_, core->next_deadline()));
    now_ = end;
    for (const char* program : {"alice", "bob", "carol"}) {
      for (const library::Bytes& datagram : core->collect(client(program))) speakers_[program].hear(datagram);
    }
  }

  void send_mad(const Step& step) {
    const Envelope envelope = decode_wire(step.bytes()).value_or(Envelope{});
    if (step.who == "wire") return core->router().receive(0, envelope, now_);
    EXPECT_FALSE(
        core->router().send(client("guest"), 0, {.source = envelope.source, .mad = envelope.mad}, now_));
  }

  void expect_mad(const Step& step) {
    std::vector<WireDatagram>& waiting = mads_[step.who];
    ASSERT_FALSE(waiting.empty());
    const auto fitting =
        std::ranges::find_if(waiting, [&](const auto& mad) { return matcher_.mismatch(step, mad).empty(); });
    ASSERT_TRUE(fitting != waiting.end()) << matcher_.mismatch(step, waiting.front());
    waiting.erase(fitting);
  }

  template <typename Value>
  void expect_bytes(const Step& step, const Value& value) {
    EXPECT_EQ(matcher_.mismatch(step, {reinterpret_cast<const uint8_t*>(&value), sizeof value}), "");
  }

  Reply call(const Step& step, const Call& one, int error = 0) {
    Speaker& speaker = speakers_[step.who];
    core->call(client(step.who), speaker.say({one}), {}, now_);
    settle();
    EXPECT_EQ(speaker.replies.at(speaker.sequence).error, error);
    return speaker.replies.at(speaker.sequence);
  }

  void play_program(const Step& step) {
    using namespace library;
    const std::string& verb = step.verb;
    if (verb == "takes") {
      const HeardEvent heard = speakers_[step.who].events.at(0);
      speakers_[step.who].events.pop_front();
      call(step, Take{heard.number});
      return expect_bytes(step, heard.event);
    }
    const madmux_id id = step.numbers.at(0);
    const auto number = [&](size_t index) { return static_cast<uint32_t>(step.numbers.at(index)); };
    if (verb == "has") {
      call(step, Query{id});
    } else if (verb == "queries") {
      expect_bytes(step, call(step, Query{id}).info);
    } else if (verb == "reads-qp") {
      expect_bytes(step, call(step, Query{id}).qp_attrs);
    } else if (verb == "has-channel") {
      EXPECT_EQ(call(step, GetChannel{id, number(1)}).id, number(2));
    } else if (verb == "cannot-bind") {
      call(step, Bind{id, value_of<BindBody>(step.bytes())}, MADMUX_E_IN_USE);
    } else if (verb == "listens") {
      call(step, Listen{id, number(1)});
    } else if (verb == "connects") {
      call(step, Connect{id, value_of<madmux_conn_params>(step.bytes())});
    } else if (verb == "accepts") {
      call(step, Accept{id, value_of<madmux_conn_params>(step.bytes())});
    } else if (verb == "establishes") {
      call(step, Establish{id, number(1)});
    } else if (verb == "disconnects") {
      call(step, Disconnect{id});
    } else {
      ASSERT_EQ(verb, "sends-raw");
      call(step, RawSend{id, value_of<madmux_datagram>(step.bytes())});
    }
  }

  // Its descriptor has ended with the old daemon, so nobody can import from it.
  void look_into_hand_off(const Step& step) {
    const cm::Programs& programs = core->programs();
    const cm::Endpoint& end = programs.ids.at(step.numbers.at(0));
    EXPECT_EQ(end.owner, client(step.who));
    EXPECT_EQ(programs.contexts.at(end.owner).role, cm::Role::HandOff);
    if (step.verb == "holds") return expect_bytes(step, programs.query(end));
    ASSERT_EQ(step.verb, "holds-request-for");
    ASSERT_EQ(programs.ids.children_of(end).size(), 1U);
    const cm::Endpoint& request = programs.ids.at(*programs.ids.children_of(end).begin());
    madmux_event event = programs.view(programs.events.at(programs.events.waiting_for(request).at(0)));
    event.listener = request.parent;
    expect_bytes(step, event);
  }

  Instant now_{};
  MemoryStorage storage_;
  Journal journal_{storage_, "state"};
  std::map<std::string, std::vector<WireDatagram>> mads_;  // by receiver
  std::map<std::string, Speaker> speakers_;
  Matcher matcher_;
};

TEST_F(State1, ClientsFindAllThatTheyHad) {
  for (const std::string& line : lines_of("state-1/after.txt")) {
    SCOPED_TRACE(line);
    play(Step(line));
    if (HasFailure()) return;
  }
  expect_nothing_waiting();
}

}  // namespace
}  // namespace madmux::test
