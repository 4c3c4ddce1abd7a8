#include "src/state/address_ledger.hpp"

#include <gtest/gtest.h>

#include "tests/support/child.hpp"
#include "tests/support/test_daemon.hpp"

namespace madmux::test {
namespace {

const std::string kBoot = "5f0c1d1e-8a47-4b0e-9d55-3c2a7e61b904";

std::string sample(const std::string& name) { return read_file(DATA_DIR "/" + name); }

std::vector<LedgerLine> sample_lines(unsigned netdev_index) {
  return {{gid("192.0.2.130"), "eth0", netdev_index}, {gid("fe80::5054:ff:fe12:3456"), "eth0", netdev_index}};
}

TEST(AddressLedger, Format1StillReads) {
  EXPECT_EQ(parse_ledger(sample("addresses-v1.txt"), kBoot), sample_lines(0));
}

TEST(AddressLedger, Format2ReadsAndIsWhatIsWritten) {
  EXPECT_EQ(parse_ledger(sample("addresses-v2.txt"), kBoot), sample_lines(2));
  EXPECT_EQ(format_ledger(sample_lines(2), kBoot), sample("addresses-v2.txt"));
}

TEST(AddressLedger, AnUnknownBootIsNotTakenForAnother) {
  EXPECT_EQ(parse_ledger(format_ledger(sample_lines(2), ""), kBoot), sample_lines(2));
  EXPECT_EQ(parse_ledger(format_ledger(sample_lines(2), kBoot), ""), sample_lines(2));
}

TEST(AddressLedger, AnotherBootsAddressesAreNotTheDaemonsToRemove) {
  EXPECT_EQ(parse_ledger(sample("addresses-v2.txt"), "00000000-0000-4000-8000-000000000000"),
            std::vector<LedgerLine>{});
}

TEST(AddressLedger, DamagedOrNewerTextIsNotHalfBelieved) {
  const std::string good = sample("addresses-v2.txt");
  for (const std::string& text :
       {std::string(), format_ledger(sample_lines(2), "5f0c1d1e-#!"), "madmux-addresses 3 " + kBoot + "\n",
        good + "192.0.2.1 eth0\n", good + "192.0.2.1 eth0 x\n", good + "192.0.2 eth0 2\n",
        good + "192.0.2.1 eth0 2 3\n", sample("addresses-v1.txt") + "192.0.2.1\n"}) {
    EXPECT_FALSE(parse_ledger(text, kBoot)) << text;
  }
}

}  // namespace
}  // namespace madmux::test
