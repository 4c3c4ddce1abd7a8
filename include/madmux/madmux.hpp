// Owners for libmadmux's contexts, IDs and hand-offs. <madmux/madmux.h> describes the calls; here a failure
// throws madmux::Error. An Id must not outlive its Context.
#ifndef MADMUX_MADMUX_HPP
#define MADMUX_MADMUX_HPP

#include <madmux/madmux.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

namespace madmux {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  explicit Error(int code) : std::runtime_error(madmux_strerror(code)), code_(code) {}
  int code() const noexcept { return code_; }  // an enum madmux_error

 private:
  int code_;
};

inline void throw_on_error(int result) {
  if (result != 0) throw Error(result);
}

// The descriptor that owns an ID between export and import.
class Handoff {
 public:
  explicit Handoff(int fd) noexcept : fd_(fd) {}
  Handoff(Handoff&& other) noexcept : fd_(other.release()) {}
  Handoff& operator=(Handoff other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Handoff() {
    if (fd_ >= 0) ::close(fd_);
  }

  int get() const noexcept { return fd_; }
  int release() noexcept { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

class Id {
 public:
  Id() = default;
  Id(madmux_context* context, madmux_id id) noexcept : context_(context), id_(id) {}
  Id(Id&& other) noexcept : context_(other.context_), id_(other.release()) {}
  Id& operator=(Id other) noexcept {
    std::swap(context_, other.context_);
    std::swap(id_, other.id_);
    return *this;
  }
  ~Id() {
    if (id_ != 0) madmux_destroy(context_, id_);
  }

  madmux_id get() const noexcept { return id_; }
  madmux_id release() noexcept { return std::exchange(id_, 0); }

  void set_option(madmux_option option, uint64_t value) { call(madmux_set_option, option, value); }
  void bind(const madmux_bind_params& params) { call(madmux_bind, &params); }
  void listen(unsigned backlog = 0) { call(madmux_listen, backlog); }
  void resolve(const madmux_resolve_params& params) { call(madmux_resolve, &params); }
  void connect(const madmux_conn_params& params) { call(madmux_connect, &params); }
  void accept(const madmux_conn_params& params) { call(madmux_accept, &params); }
  void reject(const madmux_reject_params& params = {}) { call(madmux_reject, &params); }
  void establish() { call(madmux_establish); }
  void disconnect() { call(madmux_disconnect); }

  madmux_info query() const {
    madmux_info info{};
    call(madmux_query, &info);
    return info;
  }
  madmux_qp_attr qp_attr(madmux_qp_state state) const {
    madmux_qp_attr attr{};
    call(madmux_get_qp_attr, state, &attr);
    return attr;
  }
  // The channels belong to the session.
  std::vector<madmux_id> connect_session(const std::vector<madmux_conn_params>& params) {
    std::vector<madmux_id> channels(params.size());
    call(madmux_session_connect, params.data(), static_cast<unsigned>(params.size()), channels.data());
    return channels;
  }
  // Leaves this object empty.
  Handoff hand_off() {
    int fd = -1;
    call(madmux_export, &fd);
    release();
    return Handoff(fd);
  }

 private:
  template <typename Function, typename... Arguments>
  void call(Function function, Arguments... arguments) const {
    throw_on_error(function(context_, id_, arguments...));
  }

  madmux_context* context_ = nullptr;
  madmux_id id_ = 0;
};

class Context {
 public:
  explicit Context(const madmux_options& options = {}) {
    madmux_context* opened = nullptr;
    throw_on_error(madmux_open(&options, &opened));
    context_.reset(opened);
  }

  madmux_context* get() const noexcept { return context_.get(); }
  int fd() const noexcept { return madmux_fd(get()); }

  Id create(madmux_port_space space = MADMUX_PS_TCP, madmux_qp_type type = MADMUX_QP_DEFAULT,
            uint64_t user_data = 0) {
    madmux_id id = 0;
    throw_on_error(madmux_create(get(), space, type, user_data, &id));
    return {get(), id};
  }
  // Owns the new ID of a MADMUX_EVENT_REQUEST.
  Id take(const madmux_event& request) const noexcept { return {get(), request.id}; }
  Id take(const Handoff& handoff) {
    madmux_id id = 0;
    throw_on_error(madmux_import(get(), handoff.get(), &id));
    return {get(), id};
  }
  // Nothing if the time ran out or a signal came.
  std::optional<madmux_event> next_event(int timeout_ms = -1) {
    madmux_event event{};
    const int result = madmux_get_event(get(), &event, timeout_ms);
    if (result == MADMUX_E_AGAIN || result == MADMUX_E_INTERRUPTED) return std::nullopt;
    throw_on_error(result);
    return event;
  }

 private:
  struct Close {
    void operator()(madmux_context* context) const noexcept { madmux_close(context); }
  };
  std::unique_ptr<madmux_context, Close> context_;
};

}  // namespace v1
}  // namespace madmux

#endif  // MADMUX_MADMUX_HPP
