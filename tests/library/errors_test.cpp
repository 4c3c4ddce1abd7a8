// What goes wrong gives its own error, and harms nobody else.

#include <set>

#include "proto/library.hpp"
#include "src/base/unix_socket.hpp"
#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

TEST(Errors, EachHasItsOwnTextAndAnErrno) {
  std::set<std::string> texts{madmux_strerror(0), madmux_strerror(-1000)};
  for (int error = MADMUX_E_INVALID; error >= MADMUX_E_WILDCARD; --error) {
    EXPECT_TRUE(texts.insert(madmux_strerror(error)).second) << error;
    if (error != MADMUX_E_SYSTEM) {
      EXPECT_GT(madmux_errno(error), 0) << error;
    }
  }
}

TEST(Errors, NullPointersAreInvalid) {
  const TestDaemon daemon;
  Program program(daemon);
  madmux_id id = program.create();
  madmux_event event{};
  const std::array results{madmux_open(nullptr, nullptr),
                           madmux_create(nullptr, MADMUX_PS_TCP, MADMUX_QP_RC, 0, &id),
                           madmux_create(program, MADMUX_PS_TCP, MADMUX_QP_RC, 0, nullptr),
                           madmux_get_port(program, 0, nullptr),
                           madmux_get_gid(program, 0, 0, nullptr),
                           madmux_resolve(program, id, nullptr),
                           madmux_connect(program, id, nullptr),
                           madmux_accept(program, id, nullptr),
                           madmux_query(program, id, nullptr),
                           madmux_get_qp_attr(program, id, MADMUX_QPS_INIT, nullptr),
                           madmux_get_event(program, nullptr, 0),
                           madmux_get_event(nullptr, &event, 0),
                           madmux_export(program, id, nullptr),
                           madmux_adopt(nullptr, -1, nullptr, nullptr),
                           madmux_session_connect(program, id, nullptr, 1, nullptr),
                           madmux_session_channel(program, id, 0, nullptr),
                           madmux_raw_create(program, nullptr, 0, 0, nullptr),
                           madmux_raw_register(program, id, nullptr),
                           madmux_raw_send(program, id, nullptr)};
  for (size_t i = 0; i < results.size(); ++i) EXPECT_EQ(results[i], MADMUX_E_INVALID) << "call " << i;
  madmux_close(nullptr);
}

TEST(Errors, ACallThatDoesNotFitSaysWhyAndChangesNothing) {
  const TestDaemon daemon;
  Program program(daemon);
  const madmux_id idle = program.create(), resolved = program.resolve(kHost);
  const madmux_conn_params fits = conn(), too_long = conn(pattern(MADMUX_REQ_PRIVATE_DATA + 1));
  madmux_id id = 0;
  struct madmux_qp_attr attr {};
  EXPECT_EQ(madmux_create(program, madmux_port_space(7), MADMUX_QP_RC, 0, &id), MADMUX_E_INVALID);
  EXPECT_EQ(madmux_create(program, MADMUX_PS_TCP, madmux_qp_type(7), 0, &id), MADMUX_E_INVALID);
  EXPECT_EQ(madmux_set_option(program, idle, MADMUX_OPT_CM_RETRIES, 16), MADMUX_E_INVALID);
  EXPECT_EQ(madmux_destroy(program, 0), MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(madmux_connect(program, idle, &fits), MADMUX_E_STATE);
  EXPECT_EQ(madmux_accept(program, resolved, &fits), MADMUX_E_STATE);
  EXPECT_EQ(madmux_establish(program, resolved), MADMUX_E_STATE);
  EXPECT_EQ(madmux_get_qp_attr(program, resolved, MADMUX_QPS_RTR, &attr), MADMUX_E_STATE);
  EXPECT_EQ(madmux_connect(program, resolved, &too_long), MADMUX_E_TOO_LONG);
  EXPECT_EQ(madmux_raw_create(program, "absent0", 1, 0, &id), MADMUX_E_NO_DEVICE);

  const madmux_address ipv4 = address(kHost), ipv6 = address("2001:db8::2", kPort);
  madmux_resolve_params mixed{};
  mixed.source = &ipv4.sa;
  mixed.destination = &ipv6.sa;
  EXPECT_EQ(madmux_resolve(program, idle, &mixed), MADMUX_E_FAMILY);

  EXPECT_TRUE(program.has_no_event());
  EXPECT_EQ(program.query(idle).state, MADMUX_STATE_IDLE);
  program.expect_final(MADMUX_EVENT_REJECTED, program.connect(resolved));
}

TEST(Errors, AQuotaGivesItsOwnErrorUntilThereIsRoom) {
  const TestDaemon daemon({.config = R"({"limits": {"connections_per_client": 4}})"});
  Program greedy(daemon), modest(daemon);
  madmux_id id = 0, last = 0;
  int result = 0;
  for (int i = 0; i < 1000 && (result = madmux_create(greedy, MADMUX_PS_TCP, MADMUX_QP_RC, 0, &id)) == 0; ++i)
    last = id;
  EXPECT_EQ(result, MADMUX_E_LIMIT);
  modest.create();
  must(madmux_destroy(greedy, last));
  greedy.create();
}

TEST(Errors, NoDaemonAndTooManyDaemonsAreToldApart) {
  TestDaemon daemon({.start = false});
  madmux_context* context = nullptr;
  EXPECT_EQ(open_context(daemon.runtime_dir(), &context), MADMUX_E_NO_DAEMON);
  daemon.start();
  Child second({madmuxd_path(), "-d", "sim1", "--simulate", "-s", daemon.dir().path() + "/mux",
                "--runtime-dir", daemon.runtime_dir()});
  second.await_output(" ready\n");
  EXPECT_EQ(open_context(daemon.runtime_dir(), &context), MADMUX_E_AMBIGUOUS);

  const std::string runtime_dir = daemon.runtime_dir();
  madmux_options options{};
  options.runtime_dir = runtime_dir.c_str();
  options.device = "sim1";
  must(madmux_open(&options, &context));
  madmux_port port{};
  EXPECT_EQ(madmux_get_port(context, 0, &port), 0);
  EXPECT_STREQ(port.device, "sim1");
  madmux_close(context);

  second.end(SIGKILL);
  Program(daemon).create();  // the socket file that a dead daemon leaves does not count
  daemon.stop(SIGKILL);
  EXPECT_EQ(open_context(daemon.runtime_dir(), &context), MADMUX_E_NO_DAEMON);
}

TEST(Errors, ADeadDaemonCausesNoSignalAndNoOutput) {
  TestDaemon daemon;
  const std::string go_on = daemon.dir().path() + "/go-on";
  Child child([&] {
    ::signal(SIGPIPE, SIG_DFL);
    Program impatient(daemon, 1000);
    const madmux_id id = impatient.create();
    std::puts("open");
    eventually([&] { return std::filesystem::exists(go_on); });
    return -madmux_listen(impatient, id, 0);
  });
  child.await_output("open");
  daemon.stop(SIGKILL);
  daemon.dir().write("go-on", "");
  EXPECT_EQ(child.wait(), -MADMUX_E_NO_DAEMON);
  EXPECT_EQ(child.out() + child.err(), "open\n");
}

template <typename Message>
void write_message(const UniqueFd& socket, const Message& message) {
  if (::send(socket.get(), &message, sizeof message, MSG_NOSIGNAL) != sizeof message)
    throw std::runtime_error("send: " + errno_text());
}

// Nothing if the other end has hung up.
template <typename Message>
std::optional<Message> read_message(const UniqueFd& socket) {
  if (!sim::wait_for_fd(socket.get(), POLLIN, sim::Clock::now() + sim::kTimeout))
    throw std::runtime_error("no message and no hang-up");
  Message message;
  if (::recv(socket.get(), &message, sizeof message, 0) <= 0) return std::nullopt;
  return message;
}

// What madmux_open() makes of a daemon that answers its greeting with `answer`.
template <typename Message>
int open_against(const Message& answer) {
  const ScratchDir dir;
  const UniqueFd listener = listen_unix(dir.path() + "/mock.cm", SOCK_SEQPACKET, 0600, std::nullopt).value();
  Child program([&] {
    ::setenv("MADMUX_INSTANCE", "mock", 1);
    madmux_context* context = nullptr;
    return -open_context(dir.path(), &context);
  });
  sim::wait_for_fd(listener.get(), POLLIN, sim::Clock::now() + sim::kTimeout);
  const UniqueFd link(::accept(listener.get(), nullptr, nullptr));
  read_message<library::Header>(link);
  write_message(link, answer);
  return -program.wait();
}

TEST(Errors, ADaemonOfAnotherVersionIsToldFromNonsense) {
  for (const uint32_t version : {1U, 2U, library::Preamble{}.version + 1})
    EXPECT_EQ(open_against(library::Preamble{.version = version}), MADMUX_E_VERSION);
  EXPECT_EQ(open_against(library::Preamble{}), MADMUX_E_PROTOCOL);
  EXPECT_EQ(open_against("220 this is a mail server"), MADMUX_E_PROTOCOL);
}

}  // namespace
}  // namespace madmux::test
