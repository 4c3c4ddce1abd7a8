#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <tl/expected.hpp>

namespace madmux {

constexpr int kExitFailure = 1, kExitUsage = 2, kExitBadConfig = 78;

// The message is for the operator: it names the cause and the remedy.
struct Error {
  std::string message;
  int exit_status = kExitFailure;
};

template <typename T = void>
using Result = tl::expected<T, Error>;

template <typename... Args>
tl::unexpected<Error> fail(fmt::format_string<Args...> format, Args&&... args) {
  return tl::unexpected(Error{fmt::format(format, std::forward<Args>(args)...)});
}

inline std::string errno_text(int error = errno) { return std::generic_category().message(error); }

}  // namespace madmux
