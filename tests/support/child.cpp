#include "tests/support/child.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <thread>

#include "src/base/result.hpp"

namespace madmux::test {
namespace {

UniqueFd make_output() {
  UniqueFd file(::memfd_create("output", MFD_CLOEXEC));
  if (!file) throw std::runtime_error("memfd_create: " + errno_text());
  ::fcntl(file.get(), F_SETFL, O_APPEND);
  return file;
}

std::string contents(const UniqueFd& file) {
  std::string text;
  std::array<char, 65536> block;
  for (ssize_t got; (got = ::pread(file.get(), block.data(), block.size(), std::ssize(text))) > 0;)
    text.append(block.data(), got);
  return text;
}

size_t occurrences(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

int execute(const std::vector<std::string>& argv) {
  std::vector<char*> pointers;
  pointers.reserve(argv.size() + 1);
  for (const std::string& argument : argv) pointers.push_back(const_cast<char*>(argument.c_str()));
  pointers.push_back(nullptr);
  ::execvp(pointers[0], pointers.data());
  std::perror(pointers[0]);
  return 127;
}

}  // namespace

bool eventually(const std::function<bool()>& condition, sim::Wait timeout) {
  const auto deadline = sim::Clock::now() + timeout;
  while (!condition()) {
    if (sim::Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

std::string read_file(const std::string& path) {
  return contents(UniqueFd(::open(path.c_str(), O_RDONLY | O_CLOEXEC)));
}

Child::Child(const std::vector<std::string>& argv) : Child([&] { return execute(argv); }) {}

Child::Child(const std::function<int()>& body) : out_(make_output()), err_(make_output()) {
  std::fflush(nullptr);
  pid_ = ::fork();
  if (pid_ < 0) throw std::runtime_error("fork: " + errno_text());
  if (pid_ > 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::dup2(::open("/dev/null", O_RDONLY), STDIN_FILENO);
  ::dup2(out_.get(), STDOUT_FILENO);
  ::dup2(err_.get(), STDERR_FILENO);
  ::closefrom(STDERR_FILENO + 1);
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  int status = 1;
  try {
    status = body();
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
  }
  ::_exit(status);
}

Child::~Child() {
  if (status_) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

bool Child::is_running() {
  if (int raw = 0; !status_ && ::waitpid(pid_, &raw, WNOHANG) == pid_)
    status_ = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
  return !status_;
}

void Child::signal(int number) {
#ifdef __SANITIZE_THREAD__
  // GCC 12's ThreadSanitizer can lose a signal that comes just as a process first goes to sleep.
  eventually(
      [this] {
        const std::string stat = read_file(fmt::format("/proc/{}/stat", pid_));
        return stat.find(") R") == std::string::npos && stat.find(") D") == std::string::npos;
      },
      std::chrono::seconds(5));
#endif
  if (is_running()) ::kill(pid_, number);
}

int Child::wait(sim::Wait timeout) {
  if (!eventually([this] { return !is_running(); }, timeout))
    throw std::runtime_error(fmt::format("process {} does not exit:\n{}{}", pid_, out(), err()));
  return *status_;
}

int Child::end(int signal_number) {
  signal(signal_number);
  return wait();
}

std::string Child::out() const { return contents(out_); }
std::string Child::err() const { return contents(err_); }

void Child::await_output(const std::string& text, size_t times) {
  const auto said = [&] { return occurrences(out() + err(), text) >= times; };
  eventually([&] { return said() || !is_running(); });
  if (!said())
    throw std::runtime_error(fmt::format("process {} never said '{}':\n{}{}", pid_, text, out(), err()));
}

Outcome run(const std::vector<std::string>& argv) {
  Child child(argv);
  const int status = child.wait(4 * sim::kTimeout);
  return {status, child.out(), child.err()};
}

}  // namespace madmux::test
