#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace madmux::ctl {

void print(std::string_view text);       // main() checks stdout for errors, once
void print_line(std::string_view text);  // made printable
void warn(std::string_view message);

// An array with one object on each line.
class JsonArray {
 public:
  void add(std::string_view object);
  void close() const;

 private:
  bool empty_ = true;
};

// For people.
std::string duration_text(double seconds);
std::string address_text(std::string gid);  // IPv4 without its ::ffff:
std::string counted(uint64_t count, std::string_view noun);
std::string shell_word(std::string_view text);

}  // namespace madmux::ctl
