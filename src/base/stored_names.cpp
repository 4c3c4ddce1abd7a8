#include "src/base/stored_names.hpp"

#include "src/base/numbers.hpp"

namespace madmux {
namespace {

// No socket unit, whose name its sockets get, can start with it.
constexpr char kClientMark = '+';

}  // namespace

std::string client_fd_name(uint64_t client) {
  constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string name(1, kClientMark);
  for (; client > 0; client /= kDigits.size()) name.insert(1, 1, kDigits[client % kDigits.size()]);
  return name;
}

std::optional<uint64_t> client_of_long_fd_name(std::string_view name) {
  constexpr std::string_view kPrefix = "client-";
  return name.starts_with(kPrefix) ? parse_number(name.substr(kPrefix.size())) : std::nullopt;
}

bool is_client_fd_name(std::string_view name) {
  return name.starts_with(kClientMark) || client_of_long_fd_name(name);
}

}  // namespace madmux
