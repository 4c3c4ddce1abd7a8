#pragma once

// Lines go to stderr, with a priority prefix when that is the journal. A thread of its own writes them,
// so a full pipe stalls nobody. Every line is made printable().

#include <fmt/format.h>

#include <string_view>

namespace madmux {

enum class LogLevel { Error = 3, Warning = 4, Info = 6 };

void log_line(LogLevel level, std::string_view text);
void flush_log();  // waits, for at most a second

template <typename... Args>
void log_error(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::Error, fmt::format(format, std::forward<Args>(args)...));
}
template <typename... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::Warning, fmt::format(format, std::forward<Args>(args)...));
}
template <typename... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::Info, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace madmux
