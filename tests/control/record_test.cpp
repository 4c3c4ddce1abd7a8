#include "tools/ctl/record.hpp"

#include <gtest/gtest.h>

namespace madmux::ctl {
namespace {

std::string contents_of(const Record& record) {
  std::string text;
  for (const std::string& key : record.keys()) text += key + "=" + record.text(key) + ";";
  return text;
}

TEST(Record, ALineReadsTheSameWhateverCameBeforeIt) {
  const std::vector<std::pair<std::string, std::optional<std::string>>> lines{
      {R"({"a":1,"b":"x"})", "a=1;b=x;"},
      {R"({"a":12,"b":"x\",\"c\":y"})", R"(a=12;b=x","c":y;)"},
      {R"({"a":1})", "a=1;"},
      {R"({"ab":1,"b":"x"})", "ab=1;b=x;"},
      {R"({"b":"x","a":[1,2],"c":null})", "b=x;a=1,2;c=;"},
      {R"({"a":1,"b":"x","added":7})", "a=1;b=x;added=7;"},
      {"{}", ""},
      {R"({"a":1,"b":"x")", std::nullopt},
      {R"({"a":1,"b)", std::nullopt},
      {R"({"a":1,)", std::nullopt},
      {R"({"a":1}x)", std::nullopt}};
  for (const auto& [before, ignored] : lines) {
    for (const auto& [line, expected] : lines) {
      Record record;
      record.parse(before);
      record.erase("c");
      record.set_number("more", contents_of(record).size());
      EXPECT_EQ(record.parse(line), expected.has_value()) << line << " after " << before;
      EXPECT_EQ(contents_of(record), expected.value_or("")) << line << " after " << before;
      EXPECT_FALSE(record.has("more"));
    }
  }
}

}  // namespace
}  // namespace madmux::ctl
