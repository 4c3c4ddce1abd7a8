#include "client/open.hpp"

#include <dirent.h>
#include <glob.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "client/calls.hpp"
#include "client/denial.hpp"
#include "client/no_cancellation.hpp"
#include "client/ticket.hpp"

namespace madmux::client {
namespace {

constexpr std::string_view kSuffix = ".cm";

bool is_given(const char* text) { return text && *text; }

const char* given_or(const char* text, const char* variable) {
  return is_given(text) ? text : ::secure_getenv(variable);
}

bool join(const char* directory, const char* name, const char* suffix, SocketPath& path) {
  return static_cast<size_t>(std::snprintf(path.data(), path.size(), "%s/%s%s", directory, name, suffix)) <
         path.size();
}

const char* runtime_dir(const madmux_options& options) {
  const char* directory = given_or(options.runtime_dir, "MADMUX_RUNTIME_DIR");
  return is_given(directory) ? directory : "/run/madmux";
}

// Sockets that dead daemons left do not count, nor those of daemons that will not serve this user.
int search(const madmux_options& options, const char* directory, Link::Target target, Context& context) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(directory), ::closedir);
  if (!listing && errno == EACCES) return note_denial(MADMUX_E_DENIED, Denial::Socket);
  if (!listing && errno != ENOENT && errno != ENOTDIR) return MADMUX_E_SYSTEM;
  int outcome = note_absence(MADMUX_E_NO_DAEMON, Absence::NoSocket);
  while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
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

int open_at(const madmux_options& options, const Link::Target& target, Context& context) {
  return guarded([&] {
    auto opened = std::make_unique<madmux_context>(options, target);
    const int result = opened->open();
    if (result >= 0) context = std::move(opened);
    return result;
  });
}

int open_chosen(const madmux_options& options, Context& context) {
  Link::Target target;
  const char* directory = runtime_dir(options);
  const bool has_chosen = is_given(options.instance) || is_given(options.device);
  const char* instance = has_chosen ? options.instance : ::secure_getenv("MADMUX_INSTANCE");
  const char* device = has_chosen ? options.device : ::secure_getenv("MADMUX_DEVICE");

  if (device) std::string_view(device).copy(target.hello.device, sizeof target.hello.device);
  if (!is_given(instance)) return search(options, directory, target, context);
  if (std::strchr(instance, '/') || !join(directory, instance, kSuffix.data(), target.path))
    return MADMUX_E_INVALID;
  return open_at(options, target, context);
}

int open_for(int hand_off, const library::Ticket& ticket, const madmux_options& options, Context& context) {
  Link::Target target{ticket.socket_path, {}, std::make_shared<PrivateFd>()};
  if (!target.entrance->open_copy_of(hand_off)) return MADMUX_E_SYSTEM;
  SocketPath& path = target.path;
  // In a container, the daemon's directory may be mounted under another name.
  const char* name = std::strrchr(ticket.socket_path.data(), '/');
  const char* directory = ::access(path.data(), F_OK) == 0
                              ? options.runtime_dir
                              : given_or(options.runtime_dir, "MADMUX_RUNTIME_DIR");
  if (name && is_given(directory) && !join(directory, name + 1, "", path)) return MADMUX_E_INVALID;
  return open_at(options, target, context);
}

bool daemon_has_left_socket() {
  SocketPath pattern{};
  glob_t found{};
  const bool is_there =
      join(runtime_dir({}), "*", kSuffix.data(), pattern) && ::glob(pattern.data(), 0, nullptr, &found) == 0;
  ::globfree(&found);
  return is_there;
}

}  // namespace madmux::client

using namespace madmux::client;

int madmux_open(const madmux_options* options, madmux_context** context) {
  if (!context) return MADMUX_E_INVALID;
  Context opened;
  const int result = open_chosen(options ? *options : madmux_options{}, opened);
  *context = result >= 0 ? opened.release() : nullptr;
  return result;
}

void madmux_close(madmux_context* context) {
  const NoCancellation whole;
  if (context && context->can_be_freed()) delete context;
}

int madmux_adopt(const madmux_options* options, int fd, madmux_context** context, madmux_id* id) {
  if (!context || !id) return MADMUX_E_INVALID;
  madmux::library::Ticket ticket{};
  Context opened;
  int result = read_ticket(fd, ticket);
  if (result == 0)
    result = guarded([&] { return open_for(fd, ticket, options ? *options : madmux_options{}, opened); });
  if (result >= 0) result = madmux_import(opened.get(), fd, id);
  *context = result >= 0 ? opened.release() : nullptr;
  return result;
}
