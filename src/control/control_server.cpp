#include "src/control/control_server.hpp"

#include <sys/socket.h>

namespace madmux {

ControlServer::ControlServer(EventLoop& loop, Mailbox& mailbox, Mailbox& worker, WorkerTables tables,
                             SettingsSource& settings, const std::string& daemon)
    : loop_(loop),
      mailbox_(mailbox),
      worker_(worker),
      tables_(tables),
      settings_(settings),
      renderer_(daemon, monotonic_now()) {}

void ControlServer::listen(UniqueFd listener) {
  acceptor_.emplace(
      loop_, std::move(listener), [this](UniqueFd socket) { accept(std::move(socket)); },
      DescriptorUser::Operator);
}

void ControlServer::accept(UniqueFd socket) {
  if (!socket) return;
  if (sessions_.size() == kSessionsMax) {
    const std::string line = Renderer::error(
        fmt::format("{} requests are being answered already; end some other madmuxctl", kSessionsMax));
    ::send(socket.get(), line.data(), line.size(), MSG_NOSIGNAL);
    return;
  }
  const auto session = std::make_shared<ControlSession>(*this, std::move(socket));
  sessions_.emplace(session.get(), session);
}

void ControlServer::on_worker(std::function<void(const WorkerTables&)> task, std::function<void()> then) {
  worker_.post([this, task = std::move(task), then = std::move(then)]() mutable {
    task(tables_);
    mailbox_.post(std::move(then));
  });
}

Result<> ControlServer::add_tap(std::shared_ptr<Tap> tap, std::function<void()> then) {
  if (taps_.size() == kTapsMax) return fail("{} traces and captures are running already; end one", kTapsMax);
  taps_.push_back(std::move(tap));
  install_taps(std::move(then));
  return {};
}

void ControlServer::remove_tap(const std::shared_ptr<Tap>& tap, std::function<void()> then) {
  std::erase(taps_, tap);
  install_taps(std::move(then));
}

void ControlServer::install_taps(std::function<void()> then) {
  on_worker(
      [taps = taps_](const WorkerTables& tables) {
        tables.tap = [taps, &router = tables.core.router()](const Observation& observation) {
          for (const auto& tap : taps) tap->offer(observation, router.port(observation.port));
        };
        tables.kernel_tap = [taps, &router = tables.core.router()](const KernelStep& step) {
          for (const auto& tap : taps) tap->offer(step, step.port ? &router.port(*step.port) : nullptr);
        };
        if (!taps.empty()) return;
        tables.tap = nullptr;
        tables.kernel_tap = nullptr;
      },
      std::move(then));
}

}  // namespace madmux
