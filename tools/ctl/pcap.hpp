#pragma once

// MADs as the RoCE v2 packets that would carry them, in the pcap file format.

#include <string>

#include "proto/mad.hpp"

namespace madmux::ctl {

std::string pcap_file_header();
std::string pcap_packet(const Envelope& envelope, uint64_t unix_time_us);

}  // namespace madmux::ctl
