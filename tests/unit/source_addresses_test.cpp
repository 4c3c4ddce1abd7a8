// Which of a netdev's addresses are the host's own, and which were added for guests.

#include "src/fabric/source_addresses.hpp"

#include <gtest/gtest.h>
#include <linux/if_addr.h>

namespace madmux {
namespace {

AssignedAddress assigned(const char* text, uint32_t made_at, uint32_t flags = IFA_F_PERMANENT) {
  return {GidPrefix::parse(text).value_or(GidPrefix{}), flags, made_at};
}

std::string sources_among(const std::vector<AssignedAddress>& addresses) {
  std::string text;
  for (const Gid& gid : source_addresses(addresses)) text += (text.empty() ? "" : " ") + gid.to_ip_string();
  return text;
}

TEST(SourceAddresses, AreTheFirstOfEachSubnet) {
  EXPECT_EQ(sources_among({assigned("192.0.2.1/24", 1), assigned("198.51.100.1/25", 9),
                           assigned("192.0.2.9/24", 1, IFA_F_PERMANENT | IFA_F_SECONDARY)}),
            "192.0.2.1 198.51.100.1");
  EXPECT_EQ(sources_among({assigned("2001:db8::9/64", 5), assigned("2001:db8::1/64", 2),
                           assigned("2001:db8:0:1::1/64", 7), assigned("fe80::9/64", 5),
                           assigned("fe80::1/64", 1)}),
            "2001:db8::1 2001:db8:0:1::1 fe80::1");
}

TEST(SourceAddresses, LeaveOutWhatIsAddedForGuestsEvenIfItCameFirst) {
  EXPECT_EQ(sources_among({assigned("192.0.2.129/32", 1), assigned("192.0.2.130/0", 1),
                           assigned("192.0.2.1/24", 2), assigned("fe80::9/0", 1), assigned("fe80::1/64", 2),
                           assigned("2001:db8::9/128", 1, IFA_F_PERMANENT | IFA_F_DEPRECATED)}),
            "192.0.2.1 fe80::1");
}

TEST(SourceAddresses, HaveTheOldestSingleAddressWhereThereIsNoSubnet) {
  EXPECT_EQ(sources_among({assigned("192.0.2.129/32", 2), assigned("198.51.100.1/32", 1),
                           assigned("2001:db8::1/128", 3), assigned("fe80::1/64", 1)}),
            "198.51.100.1 2001:db8::1 fe80::1");
}

TEST(SourceAddresses, HaveAllThatAreLeasedOrCannotBeToldApart) {
  EXPECT_EQ(
      sources_among({assigned("2001:db8::1/64", 1), assigned("2001:db8::2/64", 1),
                     assigned("2001:db8::3/128", 8, 0), assigned("2001:db8::4/64", 9, IFA_F_TEMPORARY)}),
      "2001:db8::1 2001:db8::2 2001:db8::3 2001:db8::4");
}

}  // namespace
}  // namespace madmux
