#pragma once

#include <memory>

#include "src/base/event_loop.hpp"
#include "src/base/unique_fd.hpp"
#include "src/control/render.hpp"
#include "src/control/tap.hpp"

namespace madmux {

class ControlServer;

// One operator's connection: one request, and its answer. The next piece of the answer is made only once
// the socket has taken the last, so a slow reader costs two pieces of memory and nobody's time.
class ControlSession : public std::enable_shared_from_this<ControlSession> {
 public:
  ControlSession(ControlServer& server, UniqueFd socket);

 private:
  enum class Stage {
    Reading,
    Listing,
    Tracing,
    Stopping,  // the trace, until the worker has let go of the tap
    Draining,  // what the tap still holds
    Finished,  // but for output_
  };

  void serve(int events);
  void read_request();
  void begin(const ControlRequest& request);
  void begin_trace();
  void stop_trace();
  void fetch_page();
  void render_page();
  void take_from_tap();
  void finish(std::string_view line);
  bool write_output();
  void update_watch();
  // A task for the main thread that runs `step` and then goes on, if the session is still there.
  std::function<void()> resume_with(std::function<void(ControlSession&)> step);

  ControlServer& server_;
  UniqueFd socket_;
  FdWatch watch_;
  Timer timeout_;
  Stage stage_ = Stage::Reading;
  std::string input_, output_;
  ControlRequest request_;
  uint64_t cursor_ = 0;
  std::shared_ptr<Page> page_;  // fetched, and not rendered yet
  std::shared_ptr<Tap> tap_;
  bool waiting_ = false;  // for the worker
};

}  // namespace madmux
