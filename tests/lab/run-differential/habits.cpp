// What daemons do to their descriptors, processes, threads and rights. Each habit has a process of its own.

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <thread>
#include <utility>

#include "transcript.hpp"

namespace differential {
namespace {

constexpr char kDevice[] = "/dev/infiniband/rdma_cm";
constexpr int kHabitPort = 7330;
constexpr uid_t kNobody = 65534;

uint32_t habits_qp = 0x700;  // another for each habit

Address anywhere(int port = kHabitPort) { return {"0.0.0.0", port}; }

int try_to_bind(int port = kHabitPort) {
  EventChannel channel;
  return rdma_bind_addr(channel.create(), anywhere(port).get());
}

bool port_comes_free() {
  for (const time_t end = time(nullptr) + kTimeoutMs / 1000; time(nullptr) < end; std::this_thread::yield()) {
    if (try_to_bind() == 0) return true;
  }
  return false;
}

// The listener gets a request, and its answer reaches the client.
void is_served(EventChannel& server) {
  EventChannel client;
  rdma_conn_param asked = parameters(habits_qp, 5);
  TRY(rdma_connect(client.route_to({hosts.own, kHabitPort}), &asked));
  TRY(rdma_reject(server.next(), "no", 2));
  client.next();
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

template <int (*copy_of)(int)>
void moves_its_channel() {
  EventChannel server;
  server.listen(anywhere());
  const int old = std::exchange(server.get()->fd, copy_of(server.fd()));
  TRY(rdma_bind_addr(server.create(), anywhere(kHabitPort + 1).get()));
  TRY(close(old));
  TRY(try_to_bind());
  is_served(server);
}

void selects_and_switches_blocking() {
  EventChannel channel;
  rdma_cm_event* event = nullptr;
  const auto wait_for = [&](time_t seconds) {
    fd_set readable, writable;
    FD_ZERO(&readable);
    FD_SET(channel.fd(), &readable);
    writable = readable;
    timeval timeout{seconds, 0};
    return select(channel.fd() + 1, &readable, &writable, nullptr, &timeout);
  };
  int is_on = 1;
  TRY(ioctl(channel.fd(), FIONBIO, &is_on));
  TRY(rdma_get_cm_event(channel.get(), &event));
  TRY(wait_for(0));
  TRY(fcntl(channel.fd(), F_SETFL, 0));
  TRY(rdma_resolve_addr(channel.create(), nullptr, Address(hosts.peer, 1).get(), kTimeoutMs));
  TRY(rdma_get_cm_event(channel.get(), &event) || rdma_ack_cm_event(event));
  TRY(rdma_resolve_addr(channel.create(), nullptr, Address(hosts.peer, 1).get(), kTimeoutMs));
  TRY(wait_for(kTimeoutMs / 1000));
}

// Nothing may be written to the sockets that then get the numbers, and a child must find them open.
template <void (*close_all)()>
void closes_everything() {
  TRY(try_to_bind());
  close_all();
  std::array<std::array<int, 2>, 12> pairs{};
  for (auto& pair : pairs) socketpair(AF_UNIX, SOCK_STREAM, 0, pair.data());
  TRY(pairs.back()[1]);
  EventChannel server;
  server.listen(anywhere());
  is_served(server);
  const auto count_untouched = [&] {
    int count = 0;
    for (const auto& pair : pairs) count += !readable(pair[0], 0) + !readable(pair[1], 0);
    return count;
  };
  TRY(count_untouched());
  const pid_t child = fork();
  if (child == 0) _exit(count_untouched());
  TRY(WEXITSTATUS(status_of(child)));
}

void close_each() {
  for (int fd = 3; fd < FD_SETSIZE; ++fd) close(fd);
}

void takes_every_high_number() {
  EventChannel server;
  server.listen(anywhere());
  int ends[2], taken = 0;
  TRY(pipe(ends));
  for (int fd = 700; fd < 900; ++fd)
    taken += (fd < 800 ? dup2(ends[1], fd) : syscall(SYS_dup3, ends[1], fd, 0)) == fd;
  TRY(taken);
  is_served(server);
  TRY(readable(ends[0], 0));
}

void daemonises() {
  EventChannel inherited;
  rdma_cm_id* listener = inherited.listen(anywhere());
  const pid_t parent = getpid();
  if (daemon(1, 1) != 0) report("daemon", -1);
  while (getppid() == parent) std::this_thread::yield();
  alarm(kTimeoutMs / 1000);
  TRY(close(std::exchange(inherited.get()->fd, dup2(inherited.fd(), 30))));
  TRY(try_to_bind());
  TRY(rdma_listen(listener, 1));
  EventChannel own;
  inherited.migrate(listener, own);
  await_restart();
  is_served(own);
}

void starts_other_programs() {
  EventChannel server;
  server.listen(anywhere());
  char program[] = "/bin/true";
  char* arguments[] = {program, nullptr};
  pid_t child = fork();
  if (child == 0) _exit(execv(program, arguments));
  TRY(status_of(child));
  // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
  if ((child = vfork()) == 0) {
    closefrom(3);
    _exit(execv(program, arguments));
  }
  // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
  TRY(status_of(child));
  TRY(posix_spawn(&child, program, nullptr, nullptr, arguments, environ));
  TRY(status_of(child));
  is_served(server);
}

void leaves_its_channel_to_a_child() {
  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_cm_id* id = nullptr;
  TRY(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP) || rdma_bind_addr(id, anywhere().get()));
  const pid_t child = fork();
  if (child == 0) _exit(pause());
  rdma_destroy_event_channel(channel);
  TRY(try_to_bind());
  if (child > 0) kill(child, SIGKILL);
  TRY(status_of(child));
  TRY(port_comes_free());
}

void executes_another_program() {
  EventChannel server;
  server.listen(anywhere());
  execl("/proc/self/exe", "lab-differential", "executed", "", "", "", "", nullptr);
}

template <bool is_terminated>
void ends_its_main_thread_first() {
  auto* server = new EventChannel;
  server->listen(anywhere());
  std::thread([server, main = pthread_self()] {
    pthread_join(main, nullptr);
    is_served(*server);
    if (!is_terminated) return;
    kill(getpid(), SIGTERM);
    pause();
  }).detach();
  pthread_exit(nullptr);
}

void changes_its_root() {
  EventChannel server, client;
  server.listen({hosts.own, kHabitPort});
  TRY(chroot("/lib/modules") || chdir("/"));
  await_restart();
  rdma_cm_id* id = client.create();
  rdma_conn_param asked = parameters(habits_qp);
  TRY(rdma_resolve_addr(id, nullptr, Address(hosts.own, kHabitPort).get(), kTimeoutMs));
  TRY(rdma_resolve_route(client.next(), kTimeoutMs));
  TRY(rdma_connect(client.next(), &asked));
  TRY(rdma_reject(server.next(), nullptr, 0));
  client.next();
}

void changes_its_user() {
  EventChannel as_root;
  rdma_cm_id* listener = as_root.listen({hosts.own, kHabitPort});
  TRY(try_to_bind(445));
  TRY(setgid(kNobody) || setuid(kNobody));
  TRY(try_to_bind(445));
  EventChannel server;
  as_root.migrate(listener, server);
  await_restart();
  TRY(try_to_bind(445));
  TRY(try_to_bind(kHabitPort + 1));
  is_served(server);
}

void forks_and_changes_its_user() {
  TRY(try_to_bind());
  const pid_t child = fork();
  if (child != 0) return report("status", status_of(child));
  TRY(setgid(kNobody) || setuid(kNobody));
  TRY(try_to_bind(445));
  EventChannel server;
  server.listen(anywhere());
  is_served(server);
}

// glibc keeps some of them for old programs only.
template <typename... Arguments>
int call(const char* name, Arguments... arguments) {
  void* function = dlsym(RTLD_DEFAULT, name);
  if (!function) function = dlvsym(RTLD_DEFAULT, name, "GLIBC_2.2.5");
  if (!function) function = dlvsym(RTLD_DEFAULT, name, "GLIBC_2.4");
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

void finds_the_device() {
  constexpr int kVersion = 1;
  const int folder = open("/dev/infiniband", O_PATH), fd = open(kDevice, O_RDWR);
  struct stat status {};
  const auto show = [&](const std::string& name, auto... arguments) {
    status = {};
    const int result = call(name.c_str(), arguments...);
    say("  %s: %d, mode %o", name.c_str(), result, status.st_mode);
  };
  const auto show_opened = [&](const std::string& name, auto... arguments) {
    const int opened = call(name.c_str(), arguments...);
    show("fstat", opened, &status);
    report(name.c_str(), close(opened));
  };
  for (const std::string bits : {"", "64"}) {
    for (const char* name : {"stat", "lstat"}) show(name + bits, kDevice, &status);
    for (const char* name : {"__xstat", "__lxstat"}) show(name + bits, kVersion, kDevice, &status);
    show("fstat" + bits, fd, &status);
    show("__fxstat" + bits, kVersion, fd, &status);
    show("fstatat" + bits, folder, "rdma_cm", &status, 0);
    show("fstatat" + bits, fd, "", &status, AT_EMPTY_PATH);
    show("__fxstatat" + bits, kVersion, AT_FDCWD, kDevice, &status, 0);
    show_opened("open" + bits, kDevice, O_RDWR);
    show_opened("__open" + bits + "_2", kDevice, O_RDWR);
    show_opened("openat" + bits, folder, "rdma_cm", O_RDWR);
    show_opened("__openat" + bits + "_2", AT_FDCWD, kDevice, O_RDWR);
  }
  struct statx extended {};
  TRY(statx(folder, "rdma_cm", 0, STATX_TYPE, &extended) == 0 && S_ISCHR(extended.stx_mode));
  TRY(access(kDevice, R_OK | W_OK));
  TRY(access(kDevice, X_OK));
  TRY(faccessat(folder, "rdma_cm", W_OK, AT_EACCESS));
  TRY(euidaccess(kDevice, R_OK));
}

constexpr std::pair<const char*, void (*)()> kHabits[] = {
    {"dup", moves_its_channel<[](int fd) { return dup(fd); }>},
    {"dup2", moves_its_channel<[](int fd) { return dup2(fd, 40); }>},
    {"F_DUPFD", moves_its_channel<[](int fd) { return fcntl(fd, F_DUPFD, 50); }>},
    {"select, and switching O_NONBLOCK", selects_and_switches_blocking},
    {"closing each descriptor", closes_everything<close_each>},
    {"closefrom", closes_everything<[] { closefrom(3); }>},
    {"close_range", closes_everything<[] { close_range(3, ~0U, 0); }>},
    {"dup2 onto the preload's descriptors", takes_every_high_number},
    {"daemon", daemonises},
    {"fork, vfork and posix_spawn", starts_other_programs},
    {"a child keeps a closed channel", leaves_its_channel_to_a_child},
    {"exec", executes_another_program},
    {"the last thread ends", ends_its_main_thread_first<false>},
    {"SIGTERM after the main thread", ends_its_main_thread_first<true>},
    {"chroot", changes_its_root},
    {"setuid", changes_its_user},
    {"fork and setuid", forks_and_changes_its_user},
    {"finding the device", finds_the_device},
};

}  // namespace

void run_habits() {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  setvbuf(stdin, nullptr, _IONBF, 0);
  for (const auto& [name, habit] : kHabits) {
    say("%s", name);
    ++habits_qp;
    if (fork() == 0) {
      alarm(kTimeoutMs / 1000);
      habit();
      exit(0);
    }
    int statuses = 0;
    for (int status = 0; wait(&status) > 0;) statuses |= status;
    TRY(statuses);
  }
}

void run_executed() { TRY(port_comes_free()); }

}  // namespace differential
