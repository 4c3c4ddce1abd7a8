// Finding the daemon, and opening a context on it.

#include <dirent.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "client/calls.hpp"
#include "client/no_cancellation.hpp"
#include "client/ticket.hpp"

using namespace madmux::client;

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

// Here and below, MADMUX_PENDING counts as success.
int open_at(const madmux_options& options, const Link::Target& target, Context& context) {
  try {
    auto opened = std::make_unique<madmux_context>(options, target);
    const int result = opened->open();
    if (result >= 0) context = std::move(opened);
    return result;
  } catch (const std::bad_alloc&) {
    errno = ENOMEM;
    return MADMUX_E_SYSTEM;
  }
}

// Sockets that dead daemons left do not count, nor those of daemons that will not serve this user.
int search(const madmux_options& options, const char* directory, Link::Target target, Context& context) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(directory), ::closedir);
  if (!listing && errno == EACCES) return MADMUX_E_DENIED;
  if (!listing) return errno == ENOENT || errno == ENOTDIR ? MADMUX_E_NO_DAEMON : MADMUX_E_SYSTEM;
  int outcome = MADMUX_E_NO_DAEMON;
  while (const dirent* entry = ::readdir(listing.get())) {
    if (!std::string_view(entry->d_name).ends_with(kSuffix) ||
        !join(directory, entry->d_name, "", target.path))
      continue;
    const bool had_one = context != nullptr;
    const int result = open_at(options, target, context);
    if (result >= 0 && had_one) return MADMUX_E_AMBIGUOUS;
    if (!had_one && result != MADMUX_E_NO_DAEMON) outcome = result;
  }
  return outcome;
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

  Link::Target target;
  if (device) std::string_view(device).copy(target.hello.device, sizeof target.hello.device);
  if (is_given(instance) &&
      (std::strchr(instance, '/') || !join(directory, instance, kSuffix.data(), target.path)))
    return MADMUX_E_INVALID;
  Context opened;
  const int result =
      is_given(instance) ? open_at(chosen, target, opened) : search(chosen, directory, target, opened);
  if (result >= 0) *context = opened.release();
  return result;
}

void madmux_close(madmux_context* context) {
  const NoCancellation whole;
  if (context && context->can_be_freed()) delete context;
}

int madmux_adopt(const madmux_options* options, int fd, madmux_context** context, madmux_id* id) {
  if (!context || !id) return MADMUX_E_INVALID;
  *context = nullptr;
  const madmux_options chosen = options ? *options : madmux_options{};
  madmux::library::Welcome ticket{};
  if (const int error = read_ticket(fd, ticket)) return error;
  Link::Target target{.await_restart = true};
  std::memcpy(target.path.data(), ticket.socket_path, target.path.size());
  // In a container, the daemon's directory may be mounted under another name.
  const char* name = std::strrchr(ticket.socket_path, '/');
  if (name && is_given(chosen.runtime_dir) && !join(chosen.runtime_dir, name + 1, "", target.path))
    return MADMUX_E_INVALID;
  Context opened;
  int result = open_at(chosen, target, opened);
  if (result >= 0) result = madmux_import(opened.get(), fd, id);
  if (result >= 0) *context = opened.release();
  return result;
}
