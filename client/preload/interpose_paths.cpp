// The libc functions by which a program finds /dev/infiniband/rdma_cm. Each passes on whatever else it is
// asked.

// These would make glibc's headers define or rename the functions below.
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <string_view>

#include "client/preload/direct/choice.hpp"
#include "client/preload/direct/commands.hpp"
#include "client/preload/entry.hpp"
#include "client/preload/next.hpp"
#include "client/preload/own_verbs.hpp"

namespace madmux::preload {
namespace {

constexpr char kDevice[] = "/dev/infiniband/rdma_cm", kDirectory[] = "/dev/infiniband";
constexpr std::string_view kName = "rdma_cm";
// Like the real one, a character device that everybody may read and write.
constexpr char kLookalike[] = "/dev/null";

[[gnu::noinline]] bool is_device_directory(int base, std::string_view path) {
  std::array<char, PATH_MAX> directory{'.'};
  path.copy(directory.data(), directory.size() - 1);
  struct stat64 given {
  }, wanted{};
  const int cause = errno;
  const bool are_there =
      NEXT(fstatat64)(base, directory.data(), &given, 0) == 0 && NEXT(stat64)(kDirectory, &wanted) == 0;
  errno = cause;
  return are_there && given.st_dev == wanted.st_dev && given.st_ino == wanted.st_ino;
}

bool is_device(int base, const char* path) {
  // The volatile keeps the test, although glibc declares that the path is never null.
  const char* volatile maybe_null = path;
  std::string_view name = maybe_null ? path : "";
  if (!name.ends_with(kName)) return false;
  if (name == kDevice) return true;
  name.remove_suffix(kName.size());
  return (name.empty() || name.ends_with('/')) && is_device_directory(base, name);
}

const char* redirect(const char* path, int base = AT_FDCWD) {
  return is_device(base, path) && !direct::is_chosen() ? kLookalike : path;
}

template <typename Open>
int opening(int base, const char* path, int flags, Open libc_open) {
  if (!is_device(base, path)) return note_if_verbs(path, libc_open());
  return direct::is_chosen() ? direct::note_opened(libc_open()) : open_device(flags);
}

mode_t mode_of(int flags, va_list rest) {
  return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

// librdmacm takes nothing but a character device.
template <typename Mode>
int disguise(int result, int fd, Mode& mode) {
  if (result == 0 && S_ISSOCK(mode) && channel_at(fd) != 0) mode = S_IFCHR | 0666;
  return result;
}

// With an empty path, the call is about `base` itself.
int subject_of(int base, const char* path) {
  const char* volatile maybe_null = path;
  return !maybe_null || *path == 0 ? base : -1;
}

}  // namespace
}  // namespace madmux::preload

using namespace madmux::preload;

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-identifier-naming)
#define OPEN(name)                                                                          \
  int name(const char* path, int flags, ...) {                                              \
    va_list rest;                                                                           \
    va_start(rest, flags);                                                                  \
    const mode_t mode = mode_of(flags, rest);                                               \
    va_end(rest);                                                                           \
    return opening(AT_FDCWD, path, flags, [=] { return NEXT(name)(path, flags, mode); });   \
  }                                                                                         \
  int __##name##_2(const char* path, int flags) {                                           \
    return opening(AT_FDCWD, path, flags, [=] { return NEXT(__##name##_2)(path, flags); }); \
  }

#define OPEN_AT(name)                                                                         \
  int name(int base, const char* path, int flags, ...) {                                      \
    va_list rest;                                                                             \
    va_start(rest, flags);                                                                    \
    const mode_t mode = mode_of(flags, rest);                                                 \
    va_end(rest);                                                                             \
    return opening(base, path, flags, [=] { return NEXT(name)(base, path, flags, mode); });   \
  }                                                                                           \
  int __##name##_2(int base, const char* path, int flags) {                                   \
    return opening(base, path, flags, [=] { return NEXT(__##name##_2)(base, path, flags); }); \
  }

// Programs that were built before glibc 2.33 call the forms with a version, of which one was in use.
#define STAT(bits)                                                                                           \
  int stat##bits(const char* path, struct stat##bits* status) noexcept {                                     \
    return NEXT(stat##bits)(redirect(path), status);                                                         \
  }                                                                                                          \
  int lstat##bits(const char* path, struct stat##bits* status) noexcept {                                    \
    return NEXT(lstat##bits)(redirect(path), status);                                                        \
  }                                                                                                          \
  int fstat##bits(int fd, struct stat##bits* status) noexcept {                                              \
    return disguise(NEXT(fstat##bits)(fd, status), fd, status->st_mode);                                     \
  }                                                                                                          \
  int fstatat##bits(int base, const char* path, struct stat##bits* status, int flags) noexcept {             \
    const int result = NEXT(fstatat##bits)(base, redirect(path, base), status, flags);                       \
    return result == 0 ? disguise(result, subject_of(base, path), status->st_mode) : result;                 \
  }                                                                                                          \
  int __xstat##bits(int, const char* path, struct stat##bits* status) { return stat##bits(path, status); }   \
  int __lxstat##bits(int, const char* path, struct stat##bits* status) { return lstat##bits(path, status); } \
  int __fxstat##bits(int, int fd, struct stat##bits* status) { return fstat##bits(fd, status); }             \
  int __fxstatat##bits(int, int base, const char* path, struct stat##bits* status, int flags) {              \
    return fstatat##bits(base, path, status, flags);                                                         \
  }

extern "C" {

OPEN(open)
OPEN(open64)
OPEN_AT(openat)
OPEN_AT(openat64)
STAT()
STAT(64)
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-identifier-naming)

#if __TIMESIZE == 32
// What a 32-bit program with 64-bit time calls. Its struct stat begins alike on every architecture.
struct StatOfTime64 {
  uint64_t device, inode;
  mode_t mode;
};
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
int __stat64_time64(const char* path, StatOfTime64* status) noexcept {
  return NEXT(__stat64_time64)(redirect(path), status);
}
int __lstat64_time64(const char* path, StatOfTime64* status) noexcept {
  return NEXT(__lstat64_time64)(redirect(path), status);
}
int __fstat64_time64(int fd, StatOfTime64* status) noexcept {
  return disguise(NEXT(__fstat64_time64)(fd, status), fd, status->mode);
}
int __fstatat64_time64(int base, const char* path, StatOfTime64* status, int flags) noexcept {
  const int result = NEXT(__fstatat64_time64)(base, redirect(path, base), status, flags);
  return result == 0 ? disguise(result, subject_of(base, path), status->mode) : result;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
#endif

int statx(int base, const char* path, int flags, unsigned mask, struct statx* status) noexcept {
  const int result = NEXT(statx)(base, redirect(path, base), flags, mask, status);
  return result == 0 ? disguise(result, subject_of(base, path), status->stx_mode) : result;
}

int access(const char* path, int mode) noexcept { return NEXT(access)(redirect(path), mode); }
int eaccess(const char* path, int mode) noexcept { return NEXT(eaccess)(redirect(path), mode); }
int euidaccess(const char* path, int mode) noexcept { return NEXT(euidaccess)(redirect(path), mode); }

int faccessat(int base, const char* path, int mode, int flags) noexcept {
  return NEXT(faccessat)(base, redirect(path, base), mode, flags);
}

}  // extern "C"
