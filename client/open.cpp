// Finding the daemon, and the descriptors that carry an ID from one context to another.

#include <dirent.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "client/context.hpp"

using namespace madmux::client;
using namespace madmux::library;

namespace {

using Context = std::unique_ptr<madmux_context>;
constexpr std::string_view kSuffix = ".cm";

bool is_given(const char* text) { return text && *text; }

const char* given_or(const char* text, const char* variable) {
  return is_given(text) ? text : ::secure_getenv(variable);
}

bool join(const char* directory, const char* name, const char* suffix, SocketPath& path) {
  return static_cast<size_t>(std::snprintf(path.data(), path.size(), "%s/%s%s", directory, name, suffix)) <
         path.size();
}

int open_at(const madmux_options* options, const SocketPath& path, bool await_restart, Context& context) {
  Context opened(new (std::nothrow) madmux_context(options));
  const int error = opened ? opened->open(path, await_restart) : MADMUX_E_SYSTEM;
  if (error == 0) context = std::move(opened);
  return error;
}

int check_device(madmux_context& context, const char* device) {
  for (unsigned index = 0;; ++index) {
    madmux_port port{};
    if (const int error = madmux_get_port(&context, index, &port)) return error;
    if (std::strncmp(port.device, device, sizeof port.device) == 0) return 0;
  }
}

// Sockets that dead daemons left do not count, nor those of daemons that will not serve this user.
int search(const madmux_options* options, const char* directory, const char* device, Context& context) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(directory), ::closedir);
  if (!listing && errno == EACCES) return MADMUX_E_DENIED;
  if (!listing) return errno == ENOENT || errno == ENOTDIR ? MADMUX_E_NO_DAEMON : MADMUX_E_SYSTEM;
  int failure = MADMUX_E_NO_DAEMON;
  while (const dirent* entry = ::readdir(listing.get())) {
    SocketPath path{};
    if (!std::string_view(entry->d_name).ends_with(kSuffix) || !join(directory, entry->d_name, "", path))
      continue;
    Context found;
    int error = open_at(options, path, false, found);
    if (error == 0 && is_given(device)) error = check_device(*found, device);
    if (error == 0 && context) return MADMUX_E_AMBIGUOUS;
    if (error == 0) context = std::move(found);
    if (error != 0 && error != MADMUX_E_NO_DAEMON) failure = error;
  }
  return context ? 0 : failure;
}

// The daemon's answer to the hand-off's hello is still in the socket, even if that daemon has died since.
int read_ticket(int fd, Welcome& ticket) {
  int type = 0;
  socklen_t length = sizeof type;
  if (::getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &length) != 0 || type != SOCK_SEQPACKET)
    return MADMUX_E_INVALID;
  Reply reply;
  const int result = receive_reply(fd, reply, Clock::now(), MSG_PEEK);
  if (result == MADMUX_E_VERSION) return result;
  if (result != 0 || reply.error != 0 || reply.body.welcome.role != ContextRole::HandOff)
    return MADMUX_E_INVALID;
  ticket = reply.body.welcome;
  ticket.socket_path[sizeof ticket.socket_path - 1] = 0;
  return 0;
}

}  // namespace

int madmux_open(const madmux_options* options, madmux_context** context) {
  if (!context) return MADMUX_E_INVALID;
  *context = nullptr;
  const madmux_options chosen = options ? *options : madmux_options{};
  const char* directory = given_or(chosen.runtime_dir, "MADMUX_RUNTIME_DIR");
  if (!is_given(directory)) directory = "/run/madmux";
  const bool has_chosen = is_given(chosen.instance) || is_given(chosen.device);
  const char* instance = has_chosen ? chosen.instance : ::secure_getenv("MADMUX_INSTANCE");
  const char* device = has_chosen ? chosen.device : ::secure_getenv("MADMUX_DEVICE");
  // The context redials by this path, and the program may have changed its directory by then.
  const std::unique_ptr<char, void (*)(void*)> absolute(
      *directory == '/' ? nullptr : ::realpath(directory, nullptr), std::free);
  if (absolute) directory = absolute.get();

  Context opened;
  int error = 0;
  if (is_given(instance)) {
    SocketPath path{};
    if (std::strchr(instance, '/') || !join(directory, instance, kSuffix.data(), path))
      return MADMUX_E_INVALID;
    error = open_at(options, path, false, opened);
    if (error == 0 && is_given(device)) error = check_device(*opened, device);
  } else {
    error = search(options, directory, device, opened);
  }
  if (error == 0) *context = opened.release();
  return error;
}

void madmux_close(madmux_context* context) { delete context; }

int madmux_export(madmux_context* context, madmux_id id, int* fd) {
  if (!context || !fd) return MADMUX_E_INVALID;
  if (context->is_inherited()) return MADMUX_E_FORKED;
  PrivateFd hand_off;
  Welcome ticket{};
  if (const int error =
          introduce(context->path(), ContextRole::HandOff, true, context->call_deadline(), hand_off, ticket))
    return error;
  Request request{.op = Op::Export, .id = id};
  request.body.key = ticket.key;
  Reply reply;
  if (const int error = context->call(request, reply)) return error;
  *fd = hand_off.release();
  return 0;
}

int madmux_import(madmux_context* context, int fd, madmux_id* id) {
  if (!context || !id) return MADMUX_E_INVALID;
  Welcome ticket{};
  if (const int error = read_ticket(fd, ticket)) return error;
  if (std::strncmp(ticket.socket_path, context->welcome().socket_path, sizeof ticket.socket_path) != 0)
    return MADMUX_E_WRONG_DAEMON;
  Request request{.op = Op::Import};
  request.body.key = ticket.key;
  Reply reply;
  if (const int error = context->call(request, reply)) return error;
  *id = reply.id;
  return 0;
}

int madmux_adopt(const madmux_options* options, int fd, madmux_context** context, madmux_id* id) {
  if (!context || !id) return MADMUX_E_INVALID;
  *context = nullptr;
  Welcome ticket{};
  if (const int error = read_ticket(fd, ticket)) return error;
  SocketPath path{};
  std::memcpy(path.data(), ticket.socket_path, path.size());
  // In a container, the daemon's directory may be mounted under another name.
  const char* name = std::strrchr(ticket.socket_path, '/');
  if (name && options && is_given(options->runtime_dir) && !join(options->runtime_dir, name + 1, "", path))
    return MADMUX_E_INVALID;
  Context opened;
  if (const int error = open_at(options, path, true, opened)) return error;
  if (const int error = madmux_import(opened.get(), fd, id)) return error;
  *context = opened.release();
  return 0;
}
