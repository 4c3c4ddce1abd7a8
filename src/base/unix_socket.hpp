#pragma once

#include <sys/types.h>

#include <optional>

#include "proto/bytes.hpp"
#include "src/base/result.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux {

Result<> check_socket_path(const std::string& path);

// `type` may include SOCK_NONBLOCK. On failure the result is empty and errno says why.
UniqueFd connect_unix(const std::string& path, int type);

// Fails if a live process listens at `path`, or something else than a socket is there.
Result<> check_socket_is_free(const std::string& path, int type);

// Non-blocking. Replaces a socket file that nobody listens on.
Result<UniqueFd> listen_unix(const std::string& path, int type, mode_t mode, std::optional<gid_t> group);
Result<> set_socket_access(const std::string& path, mode_t mode, std::optional<gid_t> group);

// Names the network namespace in which it was made. For an accepted Unix socket that is its peer's.
std::optional<uint64_t> namespace_of_socket(int fd);
std::optional<uint64_t> own_network_namespace();

int socket_option(int fd, int name);  // of SOL_SOCKET; -1 if `fd` is no socket

// Whether `fd` listens at `path`, under any name of its directory, and is of `type`.
bool listens_at(int fd, const std::string& path, int type);

}  // namespace madmux
