// The index of bindings, and users' shares of the free ports.

#include <gtest/gtest.h>

#include <list>
#include <random>

#include "tests/support/core_in_memory.hpp"

namespace madmux::cm {
namespace {

constexpr uint64_t kService = ip_service_id(PortSpace::Tcp, 7471);

struct Wish {
  Options options;
  Binding binding;
  bool listens = false;
};

class Holders : private IdLifecycle {
 public:
  Holders() { contexts_.open({kFirstClientId}); }

  // Options are set after the bind where they can be, which the index has to follow.
  const Endpoint* add(const Wish& wish) {
    const Endpoint& end = *ids.add(kFirstClientId, {});
    ids.update(end, [&](Endpoint& changed) { changed.options = wish.options; });
    if (bindings.check(end.id, wish.options, wish.binding, false) == 0 && check(end.id, wish) == 0) {
      bindings.add(end, wish.binding);
      ids.update(end,
                 [&](Endpoint& changed) { changed.state = wish.listens ? State::Listening : State::Bound; });
      return &end;
    }
    ids.erase(end);
    return nullptr;
  }
  Status check(Id id, const Wish& wish) const {
    return bindings.check(id, wish.options, wish.binding, wish.listens);
  }

 private:
  void id_changed(const Endpoint& end) override { bindings.review(end); }
  void id_moved(const Endpoint& /*end*/, ClientId /*from*/) override {}
  void id_closed(const Endpoint& end) override { bindings.release(end); }
  void id_erased(const Endpoint& /*end*/) override {}

  SavedTables tables_;
  Accounts accounts_;
  test::QuietOutputs outputs_;
  Limits limits_;
  Numbers numbers_{tables_, 1};
  Contexts contexts_{tables_, accounts_, outputs_};

 public:
  Ids ids{tables_, contexts_, numbers_, limits_, *this};
  Bindings bindings{tables_, ids};
};

Wish any_wish(std::minstd_rand& random) {
  constexpr std::array kAddresses{"::",          "0.0.0.0",     "192.0.2.1", "192.0.2.2",
                                  "2001:db8::1", "2001:db8::2", "fe80::1"};
  const auto address = [&] { return Gid::parse(kAddresses[random() % kAddresses.size()]).value_or(Gid{}); };
  Wish wish{
      {.reuse_address = random() % 3 != 0, .af_only = random() % 2 == 0, .exclusive = random() % 4 == 0},
      {kService, address(), address(), random() % 8 == 0},
      random() % 4 == 0};
  if (Address{wish.binding.remote}.is_wildcard()) wish.binding.remote = {};
  if (wish.binding.local.is_link_local()) wish.binding.netdev = random() % 3;
  return wish;
}

TEST(Bindings, AgainstManyACheckSaysWhatItSaysAgainstEach) {
  std::minstd_rand random(1);
  std::set<Status> seen;
  for (int round = 0; round < 40; ++round) {
    Holders all;
    std::list<Holders> each;
    for (int step = 0; step < 25; ++step) {
      const Wish wish = any_wish(random);
      Status expected = 0;
      for (const Holders& one : each) expected = std::min(expected, one.check(0, wish));
      ASSERT_EQ(all.check(0, wish), expected) << "round " << round << ", step " << step;
      seen.insert(expected);
      if (all.add(wish)) each.emplace_back().add(wish);
    }
  }
  EXPECT_EQ(seen, (std::set<Status>{0, MADMUX_E_IN_USE, MADMUX_E_WILDCARD}));
}

TEST(Bindings, OneUserLeavesFreePortsForTheNext) {
  PortShares shares;
  uint16_t port = kFirstFreePort;
  const auto take_all = [&](uid_t user) {
    const uint16_t first = port;
    for (; shares.has_room(user, ip_service_id(PortSpace::Tcp, port)); ++port)
      shares.count(user, ip_service_id(PortSpace::Tcp, port), 1);
    return port - first;
  };
  EXPECT_EQ(take_all(1), 24'703);
  EXPECT_EQ(take_all(2), 3'088);
  EXPECT_TRUE(shares.has_room(1, ip_service_id(PortSpace::Udp, port)));
  EXPECT_TRUE(shares.has_room(1, kService));
  shares.count(2, ip_service_id(PortSpace::Tcp, port - 1), -1);
  EXPECT_TRUE(shares.has_room(2, ip_service_id(PortSpace::Tcp, port)));
}

}  // namespace
}  // namespace madmux::cm
