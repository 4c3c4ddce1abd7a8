#pragma once

#include <map>

#include "src/base/acceptor.hpp"
#include "src/control/control_session.hpp"
#include "src/control/settings_source.hpp"
#include "src/server/worker.hpp"

namespace madmux {

// Serves the operator's socket on the main thread. The worker only copies small pages of its tables for it.
// Stop the worker before destroying this.
class ControlServer {
 public:
  static constexpr size_t kSessionsMax = 64, kTapsMax = 4;

  ControlServer(EventLoop& loop, Mailbox& mailbox, Mailbox& worker, WorkerTables tables,
                SettingsSource& settings, const std::string& daemon);

  void listen(UniqueFd listener);  // in place of the last one

  // For the sessions. Each `then` runs on the main thread, after the worker has done its part.
  void on_worker(std::function<void(const WorkerTables&)> task, std::function<void()> then);
  Result<> add_tap(std::shared_ptr<Tap> tap, std::function<void()> then);
  void remove_tap(const std::shared_ptr<Tap>& tap, std::function<void()> then);
  void close(ControlSession& session) { sessions_.erase(&session); }
  EventLoop& loop() { return loop_; }
  Mailbox& mailbox() { return mailbox_; }
  SettingsSource& settings() { return settings_; }
  const Renderer& renderer() const { return renderer_; }

 private:
  void accept(UniqueFd socket);
  void install_taps(std::function<void()> then);

  EventLoop& loop_;
  Mailbox& mailbox_;
  Mailbox& worker_;
  WorkerTables tables_;
  SettingsSource& settings_;
  Renderer renderer_;
  std::vector<std::shared_ptr<Tap>> taps_;
  std::map<ControlSession*, std::shared_ptr<ControlSession>> sessions_;
  std::optional<Acceptor> acceptor_;
};

}  // namespace madmux
