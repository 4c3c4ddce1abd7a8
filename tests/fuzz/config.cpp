// The config file.

#include "src/config/config_file.hpp"
#include "tests/fuzz/input.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace madmux;
  const auto read = [](const std::string& text) {
    return Document::parse("file", text).and_then(read_settings);
  };
  const std::string text(data, data + size), bom = "\xef\xbb\xbf";
  const auto settings = read(text);
  fuzz::require(settings || settings.error().message.starts_with("file:"), "an error names the file");
  fuzz::require(!settings || text.starts_with(bom) || read(bom + text), "a BOM changes nothing");
  return 0;
}
