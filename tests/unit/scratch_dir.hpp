#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace madmux {

class ScratchDir {
 public:
  ScratchDir() : path_(std::filesystem::temp_directory_path() / "madmux-XXXXXX") {
    if (!::mkdtemp(path_.data())) std::abort();
  }
  ScratchDir(const ScratchDir&) = delete;
  ScratchDir& operator=(const ScratchDir&) = delete;
  ~ScratchDir() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }
  void write(const std::string& name, const std::string& text) const {
    const std::filesystem::path file = path_ + "/" + name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text;
  }

 private:
  std::string path_;
};

}  // namespace madmux
