#include "src/control/control_session.hpp"

#include <sys/socket.h>

#include "src/control/collect.hpp"
#include "src/control/control_server.hpp"

namespace madmux {
namespace {

constexpr std::chrono::seconds kRequestTimeout{10};

}  // namespace

ControlSession::ControlSession(ControlServer& server, UniqueFd socket)
    : server_(server),
      socket_(std::move(socket)),
      watch_(server.loop(), socket_.get(), [this](int events) { serve(events); }),
      timeout_(server.loop(), [this] {
        read_request();  // it may be the daemon that is late
        if (stage_ == Stage::Reading)
          finish(Renderer::error("no request came in time; send one line of JSON"));
        serve(0);
      }) {
  timeout_.start(kRequestTimeout);
}

// Does one bounded step, so that other sessions and the main thread's own work get their turns.
void ControlSession::serve(int events) {
  if (events & FdWatch::kReadable) {
    if (stage_ == Stage::Tracing) stop_trace();
    if (stage_ == Stage::Reading) read_request();
  }
  if (output_.empty() && !waiting_) {
    if (stage_ == Stage::Listing) page_ ? render_page() : fetch_page();
    if (stage_ == Stage::Tracing || stage_ == Stage::Draining) take_from_tap();
  }
  if ((events & FdWatch::kBroken) || !write_output() || (stage_ == Stage::Finished && output_.empty())) {
    if (tap_) server_.remove_tap(tap_, [] {});
    return server_.close(*this);
  }
  update_watch();
}

void ControlSession::update_watch() {
  const bool reads = stage_ == Stage::Reading || stage_ == Stage::Tracing;
  const bool produces = stage_ == Stage::Listing || stage_ == Stage::Tracing || stage_ == Stage::Draining;
  const bool writes = !output_.empty() || (produces && !waiting_);
  watch_.watch((reads ? FdWatch::kReadable : 0) | (writes ? FdWatch::kWritable : 0));
}

bool ControlSession::write_output() {
  if (output_.empty()) return true;
  const ssize_t written = ::send(socket_.get(), output_.data(), output_.size(), MSG_NOSIGNAL);
  if (written > 0) output_.erase(0, written);
  return written >= 0 || errno == EAGAIN || errno == EINTR;
}

void ControlSession::read_request() {
  std::array<char, kRequestBytesMax> buffer;
  const ssize_t length = ::recv(socket_.get(), buffer.data(), kRequestBytesMax - input_.size(), 0);
  if (length < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (length > 0) input_.append(buffer.data(), length);
  const size_t newline = input_.find('\n');
  if (newline == std::string::npos && input_.size() == kRequestBytesMax)
    return finish(Renderer::error(fmt::format("a request has at most {} bytes", kRequestBytesMax)));
  if (newline == std::string::npos && length > 0) return;
  const auto request = parse_control_request(std::string_view(input_).substr(0, newline));
  if (!request) return finish(Renderer::error(request.error().message));
  begin(*request);
}

void ControlSession::begin(const ControlRequest& request) {
  timeout_.stop();
  request_ = request;
  stage_ = Stage::Listing;
  if (request.command == ControlCommand::Trace) begin_trace();
}

void ControlSession::finish(std::string_view line) {
  timeout_.stop();
  output_ += line;
  stage_ = Stage::Finished;
}

std::function<void()> ControlSession::resume_with(std::function<void(ControlSession&)> step) {
  return [weak = weak_from_this(), step = std::move(step)] {
    const auto session = weak.lock();
    if (!session) return;
    session->waiting_ = false;
    step(*session);
    session->serve(0);
  };
}

void ControlSession::fetch_page() {
  waiting_ = true;
  const auto page = std::make_shared<Page>();
  // The answer goes by way of the worker all the same, which has then taken up a reload.
  const bool of_settings =
      request_.command == ControlCommand::Config || request_.command == ControlCommand::Reload;
  if (of_settings) {
    SettingsSource& source = server_.settings();
    const auto row = request_.command == ControlCommand::Reload ? source.reload() : source.review();
    *page = row ? Page{*row} : Page{.error = row.error().message};
  }
  server_.on_worker(
      [page, of_settings, request = request_, cursor = cursor_](const WorkerTables& tables) {
        if (!of_settings) *page = collect_page(tables, request, cursor);
      },
      resume_with([page](ControlSession& session) { session.page_ = page; }));
}

// The worker copies the next page meanwhile.
void ControlSession::render_page() {
  const std::shared_ptr<Page> page = std::move(page_);
  cursor_ = page->next.value_or(0);
  if (page->next) {
    fetch_page();
  } else {
    stage_ = Stage::Finished;
  }
  server_.renderer().append_page(output_, *page, request_.packed);
}

void ControlSession::begin_trace() {
  auto tap = std::make_shared<Tap>(
      request_.filter,
      [&main = server_.mailbox(), wake = resume_with([](ControlSession&) {})] { main.post(wake); });
  const auto added = server_.add_tap(
      tap, resume_with([](ControlSession& session) { session.output_ += Renderer::kTracing; }));
  if (!added) return finish(Renderer::error(added.error().message));
  tap_ = std::move(tap);
  stage_ = Stage::Tracing;
  waiting_ = true;
}

// Any input ends a trace, and so does its end. The reader still gets all that was seen until then.
void ControlSession::stop_trace() {
  std::array<char, kRequestBytesMax> ignored;
  if (::recv(socket_.get(), ignored.data(), ignored.size(), 0) < 0 && errno == EAGAIN) return;
  stage_ = Stage::Stopping;
  server_.remove_tap(tap_, resume_with([](ControlSession& session) { session.stage_ = Stage::Draining; }));
}

void ControlSession::take_from_tap() {
  const Tap::Batch batch = tap_->take();
  output_ = server_.renderer().trace(batch.rows, batch.missed_after);
  waiting_ = batch.rows.empty();
  if (waiting_ && stage_ == Stage::Draining) finish(Renderer::kEnd);
}

}  // namespace madmux
