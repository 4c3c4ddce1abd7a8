#pragma once

// The kernel's CM as the core sees it. It keeps count of IDs, and has no peer: a test makes the events.

#include <gtest/gtest.h>

#include <deque>
#include <set>

#include "src/core/kernel/device.hpp"

namespace madmux::cm_test {

struct FakeKernel : kernel::Device {
  using Verb = kernel::Verb;
  using Queue = std::deque<std::pair<uint64_t, kernel::Command>>;

  // As in the kernel, the lowest that is free.
  kernel::Number new_id() {
    kernel::Number number = 0;
    while (ids.contains(number)) ++number;
    ids.insert(number);
    return number;
  }
  kernel::Number create(kernel::Key, uint16_t, uint8_t) override {
    if (failing_creates == 0) return new_id();
    --failing_creates;
    return kernel::kNoNumber;
  }
  bool is_withdrawn(kernel::Number number) override { return withdrawn.contains(number); }
  void submit(uint64_t serial, const kernel::Command& command) override {
    queue.emplace_back(serial, command);
  }

  Queue::const_iterator next() const {
    return std::ranges::find_if(queue, [this](const auto& one) { return one.second.key != slow; });
  }
  bool has_next() const { return !is_stalled && next() != queue.end(); }

  kernel::Answer carry_out_next() {
    constexpr std::array kNames{"",        "",       "",        "bind",   "listen", "resolve",    "route",
                                "connect", "accept", "confirm", "notify", "reject", "disconnect", "destroy"};
    const auto [serial, command] = *next();
    queue.erase(next());
    EXPECT_TRUE(ids.contains(command.number)) << "verb " << static_cast<int>(command.verb);
    if (command.verb == Verb::Destroy) ids.erase(command.number);
    if (const std::string name = kNames.at(static_cast<size_t>(command.verb)); !name.empty())
      words += (words.empty() ? "" : " ") + name;
    last[command.verb] = command;
    const auto error = errors.extract(command.verb);
    return {serial, error ? error.mapped() : 0, facts};
  }

  std::set<kernel::Number> ids, withdrawn;
  Queue queue;
  std::map<Verb, int> errors;  // each for the next such command
  std::map<Verb, kernel::Command> last;
  std::string words;  // the commands so far, but for those that change nothing
  kernel::Facts facts;
  kernel::PreviousRun remains{.has_ids = true};  // for the next restart
  bool is_stalled = false;
  kernel::Key slow = 0;  // the commands of this ID alone are stalled
  int failing_creates = 0;
};

}  // namespace madmux::cm_test
