// The C++ header.

#include <madmux/madmux.hpp>

#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

class Wrapper : public testing::Test {
 protected:
  Context open() const {
    const std::string directory = daemon_.runtime_dir();
    madmux_options options{};
    options.runtime_dir = directory.c_str();
    return Context(options);
  }

  Id listen(Context& context) const {
    Id listener = context.create();
    madmux_bind_params params{};
    params.local = &here_.sa;
    listener.bind(params);
    listener.listen();
    return listener;
  }

  Id connect(Context& context) const {
    Id id = context.create();
    madmux_resolve_params params{};
    params.destination = &here_.sa;
    id.resolve(params);
    id.connect(conn());
    return id;
  }

  static madmux_event next(Context& context) { return context.next_event(kTimeoutMs).value(); }

  TestDaemon daemon_;
  const madmux_address here_ = address("127.0.0.1", kPort);
};

TEST_F(Wrapper, ARequestIsHandedOffAndItsEndOfScopeDisconnects) {
  Context server = open(), heir = open(), client = open();
  const Id listener = listen(server);
  Id active = connect(client);
  {
    Id passive = heir.take(server.take(next(server)).hand_off());
    passive.accept(conn());
    ASSERT_EQ(next(client).type, MADMUX_EVENT_RESPONSE);
    EXPECT_EQ(active.qp_attr(MADMUX_QPS_RTR).dest_qp_num, passive.query().qp_num);
    active.establish();
    EXPECT_EQ(next(heir).type, MADMUX_EVENT_ESTABLISHED);
    EXPECT_EQ(next(client).type, MADMUX_EVENT_ESTABLISHED);
  }
  EXPECT_EQ(next(client).type, MADMUX_EVENT_DISCONNECTED);
  EXPECT_FALSE(server.next_event(0));
}

TEST_F(Wrapper, AFailureThrowsItsCodeAndAssignmentFreesTheOldId) {
  Context context = open();
  Id listener = listen(context);
  try {
    listen(context);
    ADD_FAILURE() << "the port was taken twice";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), MADMUX_E_IN_USE);
  }
  listener = Id();
  EXPECT_EQ(listen(context).query().state, MADMUX_STATE_LISTENING);
}

}  // namespace
}  // namespace madmux::test
