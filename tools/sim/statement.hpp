#pragma once

// A statement whose variables have been filled in, and the values in it. Each parser throws a Mistake.

#include <map>

#include "proto/cm.hpp"
#include "tools/sim/links.hpp"
#include "tools/sim/script.hpp"

namespace madmux::sim {

struct Word {
  std::string text{};
  Place place{}, name_place{};
  bool unknown = false;  // while a script is checked: it stands in for a value that has yet to be received

  Word part(size_t start, size_t size = std::string::npos) const;
  std::pair<Word, Word> ends() const;  // of FIRST..LAST, or else the word twice
};

using Options = std::map<std::string, Word>;

struct Statement {
  Place place{};
  std::string text{};
  std::vector<Word> words{};  // those without '='
  Options options{};

  std::optional<Word> take(const std::string& option);  // and removes it
  template <typename Parse>
  auto take(const std::string& option, Parse parse) -> std::optional<decltype(parse(Word{}))> {
    const auto word = take(option);
    return word ? std::optional(parse(*word)) : std::nullopt;
  }
  Statement split_off(std::initializer_list<const char*> names);  // moves these options to one of their own
  void expect_no_options() const;
  void expect_words(size_t least, size_t most, std::string_view usage) const;
};

struct TimeRange {
  Wait least{}, most{};
};

[[noreturn]] void reject(const Word& word, std::string_view wanted);  // "'WORD' is not WANTED"

uint64_t parse_number(const Word& word, uint64_t most = UINT64_MAX);
size_t parse_count(const Word& word);
double parse_chance(const Word& word);  // 0.1 or 10%
Wait parse_seconds(const Word& word);   // 0.5, 0.5s or 500ms
TimeRange parse_time_range(const Word& word);
Gid parse_gid(const Word& word);
struct GidRange {
  Gid first{};
  size_t count = 0;

  Gid at(size_t index) const;
};
GidRange parse_gid_range(const Word& word);          // GID or FIRST..LAST
std::vector<uint8_t> parse_bytes(const Word& word);  // in hex
uint64_t parse_service(const Word& word);
Kind parse_kind(const Word& word);
std::vector<Word> parse_list(const Word& word);  // A,B,C
FrameError parse_frame_error(const Word& word);
std::string_view name_of(FrameError error);

inline double seconds_in(Wait wait) { return std::chrono::duration<double>(wait).count(); }

}  // namespace madmux::sim
