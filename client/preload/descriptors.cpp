#include "client/preload/descriptors.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <new>

namespace madmux::preload::descriptors {
namespace {

constexpr size_t kPageSlots = 4096;
using Slot = std::atomic<ino_t>;
using Page = std::array<Slot, kPageSlots>;
std::array<std::atomic<Page*>, 4096> pages;

bool in_range(int fd) { return fd >= 0 && static_cast<size_t>(fd) < pages.size() * kPageSlots; }

Slot* slot_of(int fd) {
  Page* page = in_range(fd) ? pages[fd / kPageSlots].load() : nullptr;
  return page ? &(*page)[fd % kPageSlots] : nullptr;
}

// Not by fstat(), which this library replaces.
ino_t socket_inode(int fd) {
  struct stat status {};
  return fstatat(fd, "", &status, AT_EMPTY_PATH) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

bool mark(int fd) {
  if (in_range(fd) && !slot_of(fd)) pages[fd / kPageSlots] = new (std::nothrow) Page{};
  Slot* slot = slot_of(fd);
  if (!slot) {
    errno = in_range(fd) ? ENOMEM : EMFILE;
    return false;
  }
  *slot = socket_inode(fd);
  return true;
}

void unmark(int fd) {
  if (Slot* slot = slot_of(fd)) *slot = 0;
}

bool is_marked(int fd) {
  const Slot* slot = slot_of(fd);
  const ino_t inode = slot ? slot->load() : 0;
  return inode != 0 && inode == socket_inode(fd);
}

}  // namespace madmux::preload::descriptors
