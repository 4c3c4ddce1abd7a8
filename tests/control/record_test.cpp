#include "tools/ctl/record.hpp"

#include <gtest/gtest.h>

namespace madmux::ctl {
namespace {

std::string packed(std::string_view rows) {
  std::string bytes;
  for (const Json& row : Json::parse(rows)) Json::to_msgpack(row, bytes);
  return bytes;
}

TEST(Record, OnlyAWholeObjectOfModestDepthIsARow) {
  EXPECT_TRUE(Record::parse("{}"));
  const std::string deep = R"({"a":)" + std::string(100'000, '[') + std::string(100'000, ']') + "}";
  for (const std::string& line : std::vector<std::string>{"", "[]", "7", R"({"a":1,)", R"({"a":1}x)", deep})
    EXPECT_FALSE(Record::parse(line)) << line.substr(0, 20);
}

TEST(Record, AKeyThatIsMissingOrOfAnotherTypeReadsAsNothing) {
  const Record row =
      Record::parse(R"({"text":"x","list":[1,"b"],"bound":1.0,"null":null})").value_or(Record{});
  EXPECT_EQ(row.text("list"), "1,b");
  EXPECT_EQ(row.text("bound"), "1");
  for (const char* key : {"text", "null", "absent"}) {
    EXPECT_EQ(row.number(key), 0U) << key;
    EXPECT_EQ(row.real(key), 0) << key;
    EXPECT_FALSE(row.flag(key)) << key;
    EXPECT_EQ(row.child(key).dump(), "{}") << key;
    EXPECT_TRUE(row.children(key).empty() && row.texts(key).empty()) << key;
  }
}

TEST(Record, SharedKeysAreReadAndWrittenWithItsOwn) {
  Record common, row;
  common.set_text("name", "a\"\x1b");
  row.set_shared(common.share());
  EXPECT_EQ(row.dump(), R"({"name":"a\"\\x1b"})");
  row.set_number("id", 7);
  EXPECT_EQ(row.dump(), R"({"id":7,"name":"a\"\\x1b"})");
  EXPECT_EQ(row.text("name"), "a\"\\x1b");
  row.set_shared(Record{}.share());
  EXPECT_EQ(row.dump(), R"({"id":7})");
}

TEST(Record, APackedRowReadsTheSameWhateverWasDoneToTheOneBefore) {
  for (const char* erased : {"a", "b", "c", "none"}) {
    std::string rows;
    const auto read_and_change = [&](Record& row) {
      rows += row.dump();
      row.erase(erased);
      row.set_number("added", 1);
      row.set_shared(row.share());
    };
    EXPECT_TRUE(Record::unpack({"a", "b", "c"}, packed(R"([["x",1,null],[true,"y",0.5],["z","",-1]])"),
                               read_and_change));
    EXPECT_EQ(rows, R"({"a":"x","b":1,"c":null}{"a":true,"b":"y","c":0.5}{"a":"z","b":"","c":-1})");
  }
}

TEST(Record, AMalformedPageIsRefused) {
  const std::string whole = packed("[[1,2]]");
  for (const std::string& bytes :
       {packed("[[1]]"), packed("[[1,2,3]]"), packed("[1,2]"), packed("[[1,[2,3]]]"), packed("[[1,{}]]"),
        whole.substr(0, 2), whole + '\1'})
    EXPECT_FALSE(Record::unpack({"a", "b"}, bytes, [](Record&) {})) << testing::PrintToString(bytes);
}

}  // namespace
}  // namespace madmux::ctl
