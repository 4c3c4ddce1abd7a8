#pragma once

// Every field of every CM message by name, and the FIELD=VALUE words of `send` and `expect`.

#include "tools/sim/statement.hpp"

namespace madmux::sim {

struct NamedField {
  enum class Type { Number, Id, Service, Answered, Gid, IpAddress, Bytes, Data, Text };

  std::string name;             // the specification's; empty if it has only a short one
  std::string_view short_name;  // if any
  Type type;
  Field field;  // `bits` counts bytes for all but a number

  std::string_view label() const { return name.empty() ? short_name : name; }
  bool is_number() const { return type <= Type::Answered; }
  bool is_in_ip_header() const { return name.starts_with("ip_"); }
  std::string text_in(const Mad& mad) const;  // as a script would write it
};

// Case, underscores and hyphens do not count. Throws a Mistake that lists the fields there are.
const NamedField& field_named(Kind kind, const Word& name);
// Those with a specification's name that `mad` has, in its order.
std::vector<const NamedField*> fields_in(const Mad& mad, Kind kind);

// A line of the table that a failed expectation shows.
struct Comparison {
  std::string field, wanted, received;
  bool differs = false;
};

struct Mismatch : std::runtime_error {
  Mismatch(const std::string& message, std::vector<Comparison> table)
      : std::runtime_error(message), rows(std::move(table)) {}
  std::vector<Comparison> rows;
};

class FieldValues {
 public:
  enum class Use { Send, Expect };  // an expectation may also have FIELD!=VALUE and FIELD=LEAST..MOST

  FieldValues() = default;
  FieldValues(Kind kind, const Options& options, Use use);

  void apply(Mad& mad) const;
  std::optional<std::string> first_unmet(const Mad& mad) const;  // as FIELD=VALUE
  // What is wanted beside what `mad` has, with its other fields unless they are 0.
  std::vector<Comparison> compare(const Mad& mad) const;

 private:
  struct Value {
    NamedField named{};
    std::string name;  // as written
    Word word;
    bool negated = false;
    uint64_t least = 0, most = 0;
    std::vector<uint8_t> bytes{};

    void parse(Use use);
    void apply(Mad& mad) const;
    bool is_met(const Mad& mad) const;
  };

  Kind kind_ = Kind::Req;
  std::vector<Value> values_;
};

}  // namespace madmux::sim
