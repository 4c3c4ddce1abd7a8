#pragma once

// A router on virtual time, with the test playing both ends of each connection.

#include <gtest/gtest.h>

#include <deque>
#include <numeric>

#include "proto/describe.hpp"
#include "src/core/router/router.hpp"

namespace madmux {

using namespace std::chrono_literals;

inline Gid gid(std::string_view text) { return Gid::parse(text).value(); }

constexpr ClientId kFabric = kNoClient;
constexpr uint64_t kHostGuid = 0x4057;
// Linux's defaults on RoCE, which message() states.
constexpr int kSends = 16;
constexpr Duration kRequesterRetry = cm_timeout(20) + cm_timeout(19), kListenerRetry = cm_timeout(20);
constexpr Duration kRetryAfterMra = cm_timeout(24) + cm_timeout(19);

// What one CM knows of its connection. Unless a test says otherwise, all ends pick the same ID.
struct End {
  ClientId client = kFabric;
  Gid gid{};
  uint64_t guid = 0;
  uint32_t id = 0x1111;
  uint32_t qpn = 0x77;
  Gid peer{};
  uint32_t peer_id = 0, peer_qpn = 0;
  Path path{};
  PortId port = 0;

  End with_id(uint32_t other) const {
    End end = *this;
    end.id = other;
    end.qpn = other & 0xffffff;
    return end;
  }

  Mad message(Kind kind) const {
    Mad mad = make_message(kind, 0x7ead, kind == Kind::SidrRep ? peer_id : id, peer_id);
    mad.bytes.back() = 0xda;  // private data
    if (is_request(kind)) {
      mad.set(req::service_id, ip_service_id(kind == Kind::Req ? PortSpace::Tcp : PortSpace::Udp, 7471));
      write_ip_header(mad, {gid, peer, 4000});
    }
    if (kind == Kind::Req) {
      mad.set(req::ca_guid, guid);
      mad.set(req::qpn, qpn);
      mad.set(req::local_gid, gid);
      mad.set(req::remote_gid, peer);
      mad.set(req::remote_cm_timeout, 20);
      mad.set(req::local_cm_timeout, 20);
      mad.set(req::ack_timeout, 19);
      mad.set(req::max_cm_retries, kSends - 1);
    }
    if (kind == Kind::Rep) mad.set(rep::ca_guid, guid);
    if (kind == Kind::Rep) mad.set(rep::qpn, qpn);
    if (kind == Kind::Mra) mad.set(mra::service_timeout, 24);
    if (kind == Kind::Rej) mad.set(rej::reason, static_cast<uint16_t>(RejectReason::ConsumerDefined));
    if (kind == Kind::Dreq) mad.set(dreq::remote_qpn, peer_qpn);
    if (kind == Kind::Lap) mad.set(lap::local_gid, gid);
    return mad;
  }
};

class RouterTest : public testing::Test, protected RouterOutputs {
 protected:
  struct Output {
    ClientId receiver;
    PortId port;
    Envelope envelope;
  };

  RouterTest() { router.set_port(0, wired_port()); }

  void TearDown() override {
    expect_silence();
    const Counters& counters = router.counters();
    const auto sum = [](const auto& counts) { return std::accumulate(counts.begin(), counts.end(), 0UL); };
    EXPECT_EQ(
        sum(counters.from_clients) + sum(counters.from_fabric) + sum(counters.generated) +
            counters.drops(Reason::NotCm),
        sum(counters.delivered) + sum(counters.transmitted) + sum(counters.answered) + sum(counters.dropped));
  }

  static PortInfo wired_port() { return {.device = "sim0", .simulated = true, .node_guid = kHostGuid}; }

  End guest(std::string_view address, uid_t account = 0, PortId port = 0) {
    const ClientId client = next_client++;
    router.add_client(client, port, account);
    EXPECT_EQ(router.register_gid(client, gid(address)), std::nullopt);
    return {.client = client, .gid = gid(address), .guid = next_guid++, .port = port};
  }
  End peer(std::string_view address) { return {.gid = gid(address), .guid = next_guid++}; }
  static End program(std::string_view address) { return {kHostClient, gid(address), kHostGuid}; }

  // Like QEMU, a guest does not say where a MAD goes.
  Refusal send(const End& from, const Mad& mad) {
    if (from.client != kFabric) return router.send(from.client, from.port, {from.gid, {}, {}, mad}, now);
    router.receive(from.port, {from.gid, from.peer, from.path, mad}, now);
    return {};
  }
  Refusal send(const End& from, Kind kind) { return send(from, from.message(kind)); }

  // Takes the oldest MAD for `end`, which must be a `kind` from its peer and for its ID.
  Mad expect(End& end, Kind kind) {
    const auto found = std::find_if(outputs.begin(), outputs.end(), [&](const Output& output) {
      return output.receiver == end.client && output.envelope.destination == end.gid;
    });
    if (found == outputs.end()) {
      ADD_FAILURE() << "no " << name_of(kind) << " for " << end.gid.to_string();
      return {};
    }
    last = found->envelope;
    EXPECT_EQ(found->port, end.port);
    outputs.erase(found);
    const Mad& mad = last.mad;
    EXPECT_EQ(kind_of(mad), kind) << describe(mad);
    if (is_request(kind)) end.peer = last.source;
    EXPECT_EQ(last.source, end.peer);

    const uint32_t sender = mad.get32(header::local_id);
    if (is_request(kind) || kind == Kind::Rep || kind == Kind::Mra) end.peer_id = sender;
    if (kind == Kind::Req || kind == Kind::Rep)
      end.peer_qpn = mad.get32(kind == Kind::Req ? req::qpn : rep::qpn);
    if (kind == Kind::SidrRep) {
      EXPECT_EQ(sender, end.id);
    } else if (kind == Kind::Rej && is_timeout_rej(mad)) {
      EXPECT_EQ(sender, end.peer_id);
    } else if (!is_request(kind)) {
      EXPECT_EQ(mad.get(header::remote_id), end.id) << describe(mad);
      EXPECT_TRUE(sender == end.peer_id || (kind == Kind::Rej && end.peer_id == 0)) << describe(mad);
    }
    return mad;
  }

  // The MAD must arrive with nothing changed but its IDs.
  Mad pass(const End& from, End& to, const Mad& sent) {
    const Kind kind = kind_of(sent).value();
    EXPECT_EQ(send(from, sent), std::nullopt) << describe(sent);
    const Mad arrived = expect(to, kind);
    Mad same = arrived;
    same.set(header::local_id, sent.get(header::local_id));
    if (!is_request(kind) && kind != Kind::SidrRep) same.set(header::remote_id, sent.get(header::remote_id));
    EXPECT_TRUE(same == sent) << describe(arrived);
    return arrived;
  }
  Mad pass(const End& from, End& to, Kind kind) { return pass(from, to, from.message(kind)); }

  void request(End& from, End& to, Kind kind = Kind::Req) {
    from.peer = to.gid;
    from.peer_id = 0;
    pass(from, to, kind);
  }
  void connect(End& requester, End& listener) {
    request(requester, listener);
    pass(listener, requester, Kind::Rep);
    pass(requester, listener, Kind::Rtu);
  }
  void disconnect(End& from, End& to) {
    pass(from, to, Kind::Dreq);
    pass(to, from, Kind::Drep);
  }

  void expect_drop(const End& from, const Mad& mad, Reason reason) {
    const uint64_t before = router.counters().drops(reason);
    send(from, mad);
    EXPECT_EQ(router.counters().drops(reason), before + 1) << name_of(reason) << ": " << describe(mad);
    expect_silence();
  }
  void expect_drop(const End& from, Kind kind, Reason reason) {
    expect_drop(from, from.message(kind), reason);
  }
  void expect_silence() {
    for (const Output& output : std::exchange(outputs, {})) {
      ADD_FAILURE() << "unexpected, for client " << output.receiver << ": " << describe(output.envelope.mad);
    }
  }
  void expect_empty_tables() {
    EXPECT_EQ(routes(), 0U);
    EXPECT_EQ(router.next_deadline(), Instant::max());
    EXPECT_EQ(router.accounts().quota(0).used, 0U);
    size_t gids = 0;
    for (ClientId client = kHostClient; client < next_client; ++client) {
      EXPECT_EQ(router.connections_of(client), 0U);
      gids += router.gids_of(client).size();
    }
    EXPECT_EQ(router.routes().lease_count(), gids);
  }

  void wait(Duration time) {
    const Instant end = now + time;
    while (router.next_deadline() <= end) {
      now = std::max(now, router.next_deadline());
      router.advance(now);
    }
    now = end;
  }
  size_t routes() const { return router.routes().size(); }

  Refusal deliver(ClientId receiver, PortId port, const Envelope& envelope, ClientId /*sender*/) override {
    if (!output_refusal) outputs.push_back({receiver, port, envelope});
    return output_refusal;
  }
  Refusal transmit(PortId port, const Envelope& envelope, ClientId sender) override {
    return deliver(kFabric, port, envelope, sender);
  }
  Admission admit(PortId /*port*/, const Envelope& /*request*/) override { return admission; }

  Router router{*this, 42};
  Instant now{1h};
  std::deque<Output> outputs;
  Envelope last;  // what expect() took
  Admission admission = Admission::NoListener;
  Refusal output_refusal;
  ClientId next_client = kFirstClientId;
  uint64_t next_guid = 0x100;
};

// Runs a test with each kind of end as the requester and as the listener.
class AnyEnds : public RouterTest, public testing::WithParamInterface<std::string_view> {
 public:
  static auto all() {
    return testing::Values("guest_peer", "peer_guest", "guest_guest", "program_peer", "peer_program");
  }
  static std::string name(const testing::TestParamInfo<std::string_view>& info) {
    return std::string(info.param);
  }

 protected:
  End make(std::string_view role, std::string_view address) {
    if (role.starts_with("program")) admission = Admission::Accept;
    if (role.starts_with("program")) return program(address);
    return role.starts_with("guest") ? guest(address) : peer(address);
  }

  End requester = make(GetParam(), "192.0.2.1");
  End listener = make(GetParam().substr(GetParam().find('_') + 1), "192.0.2.2");
};

}  // namespace madmux
