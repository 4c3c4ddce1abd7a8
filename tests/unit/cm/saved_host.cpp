#include "tests/unit/cm/saved_host.hpp"

namespace madmux::cm_test {
namespace {

constexpr Gid kOtherGuest = ipv4(102), kRawAddress = ipv4(103), kLeavingAddress = ipv4(12),
              kIpoibAddress = ipv4(13);
const std::string kStateFile = "state";

// With the same cookies each time, so that every SavedHost has the same records.
Call with_descriptor(Call call) {
  call.cookie = 1;
  return call;
}

}  // namespace

SavedHost::SavedHost() : addresses_{kHost, kGuest, kOtherGuest, kRawAddress, kLeavingAddress} {
  EXPECT_TRUE(restart());
  for (const Gid& gid : {kGuest, kOtherGuest}) {
    const ClientId guest = core->add_guest(0, {.uid = kBob}, now_);
    EXPECT_FALSE(core->router().register_gid(guest, gid));
    establish_as_guest(guest, gid, guest);
    claim_new_records(guest);
  }
  // An orphan, with its payer and the host's lease.
  open({.uid = kAlice});
  establish();
  core->close_context(program_, now_);
  std::erase_if(peers, [this](const auto& peer) { return peer.second == program_; });
  claim_new_records(kNoClient);

  open({.uid = kBob, .in_other_netns = true});
  establish();
  claim_new_records(program_);
  const ClientId hand_off = must(with_descriptor(Export{establish(), 2}));
  peers.rbegin()->second = hand_off;
  claim_new_records(hand_off);
  add_busy_program();
  add_kernel_program();
}

void SavedHost::add_busy_program() {
  open({.uid = kAlice});
  establish();
  establish(must(with_descriptor(OpenEventChannel{3})));
  must(with_qp(AddChannel{resolve(new_peer(program_).gid), 0, 1}, kQpn - 1));
  const madmux_id listener = must(Create{.port_space = MADMUX_PS_TCP});
  must(bind_to(listener, kHost));
  must(Listen{listener});
  hear({}, Kind::Req);
  const madmux_id waiting = must(Create{.port_space = MADMUX_PS_TCP});
  must(bind_to(waiting, kLeavingAddress));
  must(Note{.id = waiting, .timeout_ms = 60'000});
  const madmux_id member = must(Create{.port_space = MADMUX_PS_UDP});
  must(bind_to(member, kIpoibAddress));
  must(Join{member, {bind_to(member, ipv4(224)).wish.local, 1, 0, 0}});
  addresses_.pop_back();
  set_ports();
  const madmux_id raw = must(RawCreate{});
  must(with_gid(RawRegister{raw}, kRawAddress));
  establish_as_guest(core->raw_endpoints().by_client().begin()->first, kRawAddress, program_);
  claim_new_records(program_);
}

void SavedHost::add_kernel_program() {
  open({.uid = kBob});
  const madmux_id id = must(Create{.port_space = MADMUX_PS_TCP});
  must(bind_to(id, kSecondAddress, kPort + 1));
  must(resolve_to(id));
  must(with_qp(Connect{id}));
  core->in_kernel(now_, [&](auto& own) { own.receive({1, CmEventType::AddressResolved, id}); });
  claim_new_records(program_);
}

void SavedHost::claim_new_records(ClientId owner) {
  for (const auto& [name, value] : records()) {
    const bool is_shared = name.first < Table::Guest || name.first == Table::Numbers ||
                           name.first == Table::Absence || name.first == Table::KernelClaim ||
                           name.first == Table::KernelProgress;
    owners.try_emplace(name, is_shared ? kNoClient : owner);
  }
}

void SavedHost::open(Credentials who) {
  program_ = core->open_context(std::move(who), now_);
  socket_ = {};
  core->welcome(program_, {}, now_);
}

uint64_t SavedHost::must(const Call& call) {
  const Passed passed{call.cookie, [](const cm::Context&) { return 0; }};
  socket_.say({call});
  for (bool waits = true; waits; pass(1ms))
    waits = core->call(program_, socket_.last_datagram, passed, now_) == Verdict::Waiting;
  for (const auto& datagram : core->collect(program_)) socket_.hear(datagram);
  const Reply& reply = socket_.replies.at(socket_.sequence);
  EXPECT_EQ(reply.error, 0) << "operation " << static_cast<int>(call.op());
  return reply.id;
}

madmux_id SavedHost::resolve(const Gid& to, uint64_t event_channel) {
  const madmux_id id = must(Create{.port_space = MADMUX_PS_TCP, .event_channel = event_channel});
  must(resolve_to(id, to));
  return id;
}

Peer SavedHost::new_peer(ClientId of) {
  const auto number = static_cast<uint8_t>(200 + ++next_number_);
  peers[ipv4(number)] = of;
  return {.id = number, .qpn = number, .gid = ipv4(number)};
}

void SavedHost::hear(const Peer& peer, Kind kind) {
  core->router().receive(0, {peer.gid, peer.host, {.roce = RoceVersion::V2}, peer.message(kind)}, now_);
  pass(1ms);
}

madmux_id SavedHost::establish(uint64_t event_channel) {
  Peer peer = new_peer(program_);
  const madmux_id id = resolve(peer.gid, event_channel);
  must(with_qp(Connect{id}, peer.qpn));
  peer.learn(last_sent_);
  hear(peer, Kind::Rep);
  must(Establish{id});
  return id;
}

void SavedHost::establish_as_guest(ClientId guest, const Gid& gid, ClientId owner) {
  Peer peer = new_peer(owner);
  peer.host = gid;
  const Peer own{.id = peer.id, .gid = gid, .guid = guest, .host = peer.gid, .host_id = peer.id};
  EXPECT_FALSE(core->router().send(guest, 0, {.source = gid, .mad = own.message(Kind::Req)}, now_));
  peer.learn(last_sent_);
  hear(peer, Kind::Rep);
  EXPECT_FALSE(core->router().send(guest, 0, {.source = gid, .mad = own.message(Kind::Rtu)}, now_));
}

Records SavedHost::records() {
  Records found;
  EXPECT_TRUE(SavedState::load(storage_, kStateFile).value().replay([&](const SavedRecord& record) {
    found[{record.table, record.key}].assign(record.value.begin(), record.value.end());
    return true;
  }));
  return found;
}

SavedState::Loaded<> SavedHost::restart() {
  log.clear();
  told.clear();
  kernel_ids.clear();
  unanswered_.clear();
  core.reset();
  journal_.emplace(storage_, kStateFile, JournalSizes{.growth = 4096});
  core = std::make_unique<Core>(*this, *journal_, 1, "boot");
  Saved saved(*this);
  is_restoring_ = true;
  if (auto restored = saved.restore(SavedState::load(storage_, kStateFile).value(), now_); !restored)
    return restored;
  is_restoring_ = false;
  StateSaver(*journal_, saved).start(now_);
  set_ports();
  core->in_kernel(now_, [](auto& own) { own.resume({.has_ids = true}); });
  core->in_kernel(now_, [this](auto& own) { own.start(static_cast<kernel::Device&>(*this)); });
  pass(10ms);
  return {};
}

void SavedHost::set_ports() {
  PortInfo own{.device = "rxe0", .open = true, .active = true, .node_guid = kHostGuid};
  for (const Gid& gid : addresses_)
    own.gids.push_back({gid, static_cast<uint8_t>(own.gids.size()), RoceVersion::V2, "eth0", 1500});
  core->set_port(core->port_named({"rxe0"}), own);
  core->set_port(core->port_named({"rxe1"}), {.device = "rxe1",
                                              .by_kernel = true,
                                              .active = true,
                                              .gids = {{kSecondAddress, 0, RoceVersion::V2, "eth1", 1500}}});
  core->set_port(core->port_named({"ib0"}), {.device = "ib0",
                                             .link_layer = LinkLayer::InfiniBand,
                                             .open = true,
                                             .active = true,
                                             .gids = {{.gid = kIpoibAddress, .pkey = kDefaultPkey}}});
}

void SavedHost::pass(Duration time) {
  const Instant end = now_ + time;
  for (unsigned turn = 0; !unanswered_.empty() || core->next_deadline() <= end; ++turn) {
    ASSERT_LT(turn, 100'000U) << "a timer spins";
    if (unanswered_.empty()) core->advance(now_ = std::max(now_, core->next_deadline()));
    for (const uint64_t serial : std::exchange(unanswered_, {}))
      core->in_kernel(now_, [&](auto& own) { own.answered({serial}); });
  }
  now_ = end;
}

bool SavedHost::drains() {
  while (!core->guests().empty()) core->remove_guest(core->guests().begin()->first, now_);
  std::vector<ClientId> contexts;
  for (const auto& [id, context] : core->programs().contexts.all()) contexts.push_back(id);
  for (const ClientId context : contexts) core->close_context(context, now_);
  pass(24h * 30);
  test::MemoryRecords left;
  for (const auto& [name, value] : records()) left.put(name.first, name.second, value);
  return left.is_drained(*core);
}

Refusal SavedHost::transmit(PortId /*port*/, const Envelope& envelope, ClientId /*sender*/) {
  last_sent_ = envelope.mad;
  if (kind_of(last_sent_) == Kind::Dreq || kind_of(last_sent_) == Kind::Rej)
    told.insert(envelope.destination);
  return {};
}

kernel::Number SavedHost::create(kernel::Key key, uint16_t /*port_space*/, uint8_t /*qp_type*/) {
  kernel_ids.insert(key);
  return ++next_number_;
}

void SavedHost::submit(uint64_t serial, const kernel::Command& command) {
  if (command.verb == kernel::Verb::Adopt) kernel_ids.insert(command.key);
  if (command.verb == kernel::Verb::Destroy) kernel_ids.erase(command.key);
  unanswered_.push_back(serial);
}

}  // namespace madmux::cm_test
