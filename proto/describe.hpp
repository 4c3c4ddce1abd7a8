#pragma once

// CM messages in words. Private data is shown in hex only, so the text is safe for any terminal or log.

#include <string>

#include "proto/cm.hpp"

namespace madmux {

// One line: "REJ local=0x00000000 remote=0xbeb01eec of=REQ reason=8 (invalid service ID)".
std::string describe(const Mad& mad);
std::string describe_without_data(const Mad& mad);  // for the log, which must not hold private data
std::string describe_service(uint64_t service_id);  // "tcp:7471", or hex for a service that is not IP
std::string_view reject_reason_text(unsigned reason);
std::string_view sidr_status_text(unsigned status);
std::string to_hex(std::span<const uint8_t> bytes);

}  // namespace madmux
