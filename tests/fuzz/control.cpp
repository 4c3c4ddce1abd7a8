// An operator's request.

#include <nlohmann/json.hpp>

#include "src/control/render.hpp"
#include "src/control/request.hpp"
#include "tests/fuzz/input.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace madmux;
  const auto request = parse_control_request({reinterpret_cast<const char*>(data), size});
  if (request) {
    const auto& gid = request->filter.gid;
    fuzz::require(!gid || GidPrefix::parse(gid->to_string()) == gid, "a GID reads as it is written");
    return 0;
  }
  const std::string line = Renderer::error(request.error().message);
  fuzz::require(line.find('\n') == line.size() - 1 && nlohmann::json::accept(line),
                "an error is one JSON line");
  return 0;
}
