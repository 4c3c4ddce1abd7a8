#pragma once

// The IDs that operators get, after DAEMON/. Each kind has a form of its own, so that none can be taken for
// another: 7 is a client, l7 a listener, s7 a session, and 7.0badcafe a connection. DEVICE/k7 is an ID of the
// kernel's CM that no daemon has.

#include <optional>
#include <string_view>

namespace madmux {

enum class IdForm { Client, Connection, Listener, Session, Kernel };
constexpr std::string_view kListenerMark = "l", kSessionMark = "s", kKernelIdMark = "k";

inline std::optional<IdForm> form_of_id(std::string_view id) {
  const auto is_made_of = [](std::string_view text, std::string_view letters) {
    return !text.empty() && text.find_first_not_of(letters) == std::string_view::npos;
  };
  constexpr std::string_view kDigits = "0123456789";
  if (is_made_of(id, kDigits)) return IdForm::Client;
  if (id.starts_with(kListenerMark) && is_made_of(id.substr(1), kDigits)) return IdForm::Listener;
  if (id.starts_with(kSessionMark) && is_made_of(id.substr(1), kDigits)) return IdForm::Session;
  if (id.starts_with(kKernelIdMark) && is_made_of(id.substr(1), kDigits)) return IdForm::Kernel;
  const size_t dot = id.find('.');
  if (dot != std::string_view::npos && is_made_of(id.substr(0, dot), kDigits) &&
      is_made_of(id.substr(dot + 1), "0123456789abcdef"))
    return IdForm::Connection;
  return std::nullopt;
}

}  // namespace madmux
