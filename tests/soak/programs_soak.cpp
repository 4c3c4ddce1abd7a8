// Programs with many calls under way, while the real daemon is killed again and again.
// With MADMUX_SOAK_KERNEL_CM set they go through the kernel's CM, on a host that has 192.0.2.1.

#include <sys/eventfd.h>

#include <map>
#include <random>
#include <thread>

#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kKills = 30, kAtOnce = 100;

// A client connects to a listener, which hands every request to a worker; then the client disconnects. All
// three never wait. Each ID must get exactly the events and results of its story, in order.
class ProgramsSoak : public testing::Test {
 protected:
  using Story = std::vector<int>;  // event types, and the negated calls of results

  void SetUp() override {
    for (Program* program : {&client_, &server_, &worker_}) program->expect(MADMUX_EVENT_RESULT);
    const madmux_id listener = server_.create();
    pend(server_.bind(listener, kHost));
    pend(madmux_listen(server_, listener, 0));
    for (int results = 0; results < 2; ++results) server_.expect(MADMUX_EVENT_RESULT);
  }

  void churn(bool starts_more) {
    while (starts_more && started_ - ended_ < kAtOnce) connect();
    pollfd watched[] = {{madmux_fd(client_), POLLIN, 0},
                        {madmux_fd(server_), POLLIN, 0},
                        {madmux_fd(worker_), POLLIN, 0},
                        {killed_.get(), POLLIN, 0}};
    if (::poll(watched, std::size(watched), kTimeoutMs) <= 0)
      throw std::runtime_error("nothing happens any more");
    for (Program* program : {&client_, &server_, &worker_}) {
      madmux_event event{};
      int result = 0;
      while ((result = madmux_get_event(*program, &event, 0)) == 0) act(*program, event);
      if (result != MADMUX_E_AGAIN) must(result);
    }
  }

  TestDaemon daemon_{{.kernel_cm = std::getenv("MADMUX_SOAK_KERNEL_CM") != nullptr}};
  UniqueFd killed_{::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};  // the programs do not notice a kill
  size_t started_ = 0, ended_ = 0, served_ = 0;
  std::map<madmux_id, Story> stories_;

 private:
  static void pend(int result) {
    if (result != MADMUX_PENDING) throw std::runtime_error(fmt::format("a call gave {} at once", result));
  }

  void connect() {
    const madmux_id id = client_.create();
    const madmux_address here = address(kHost), there = address(kHost, kPort);
    madmux_resolve_params where{};
    where.source = &here.sa;
    where.destination = &there.sa;
    const madmux_conn_params params = conn();
    pend(madmux_resolve(client_, id, &where));
    pend(madmux_connect(client_, id, &params));
    ++started_;
  }

  void act(Program& program, const madmux_event& event) {
    const madmux_result result = madmux_result_of(&event);
    const bool is_result = event.type == MADMUX_EVENT_RESULT;
    if (is_result) must(result.error);
    const madmux_id id = result.call == MADMUX_CALL_IMPORT ? result.new_id : event.id;
    const int step = is_result ? -result.call : event.type;
    stories_[id].push_back(step);
    const madmux_conn_params params = conn();
    madmux_id unused = 0;
    int fd = -1;
    if (step == MADMUX_EVENT_REQUEST) pend(madmux_export(program, id, &fd));
    if (step == -MADMUX_CALL_EXPORT) pend(madmux_import(worker_, UniqueFd(result.fd).get(), &unused));
    if (step == -MADMUX_CALL_IMPORT) pend(madmux_accept(program, id, &params));
    if (step == MADMUX_EVENT_RESPONSE) pend(madmux_establish(program, id));
    if (step == MADMUX_EVENT_ESTABLISHED && &program == &client_) pend(madmux_disconnect(program, id));
    if (event.is_final) end(program, id);
  }

  void end(Program& program, madmux_id id) {
    const Story active{-MADMUX_CALL_RESOLVE,     -MADMUX_CALL_CONNECT,     MADMUX_EVENT_RESPONSE,
                       -MADMUX_CALL_ESTABLISH,   MADMUX_EVENT_ESTABLISHED, -MADMUX_CALL_DISCONNECT,
                       MADMUX_EVENT_DISCONNECTED};
    const Story passive{MADMUX_EVENT_REQUEST, -MADMUX_CALL_EXPORT,      -MADMUX_CALL_IMPORT,
                        -MADMUX_CALL_ACCEPT,  MADMUX_EVENT_ESTABLISHED, MADMUX_EVENT_DISCONNECTED};
    ASSERT_EQ(stories_.extract(id).mapped(), &program == &client_ ? active : passive) << "ID " << id;
    must(madmux_destroy(program, id));
    ++(&program == &client_ ? ended_ : served_);
  }

  Program client_{daemon_, 0, MADMUX_NONBLOCK}, server_{daemon_, 0, MADMUX_NONBLOCK},
      worker_{daemon_, 0, MADMUX_NONBLOCK};
};

TEST_F(ProgramsSoak, EveryCallIsCarriedOutOnceAndEveryEventTakenOnce) {
  std::mt19937 random(1);
  for (unsigned kill = 0; kill < kKills && !HasFailure(); ++kill) {
    for (const size_t until = ended_ + 1; ended_ < until && !HasFailure();) churn(true);
    std::jthread killer([this, pid = daemon_.process().pid(), delay = random() % 30'000 * 1us] {
      std::this_thread::sleep_for(delay);
      ::kill(pid, SIGKILL);
      ::eventfd_write(killed_.get(), 1);
    });
    for (eventfd_t count = 0; ::eventfd_read(killed_.get(), &count) != 0;) churn(true);
    daemon_.restart(SIGKILL);
  }
  while ((ended_ < started_ || served_ < started_) && !HasFailure()) churn(false);
  fmt::print("{} kills, {} connections handed off\n", kKills, served_);
  EXPECT_TRUE(stories_.empty());
  EXPECT_TRUE(eventually([&] { return daemon_.figure("status", "connections") == 0; }));
}

}  // namespace
}  // namespace madmux::test
