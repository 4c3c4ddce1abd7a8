#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

namespace madmux::preload {

template <size_t size>
struct SymbolName {
  constexpr SymbolName(const char (&literal)[size]) { std::copy_n(literal, size, text); }
  char text[size]{};
};

// The function that ours hides. It is looked up as the library loads, because a signal handler may be the
// first to call it, and dlsym() is not safe there; or earlier, if another library's constructor needs it.
template <typename Function, SymbolName name>
class Next {
 public:
  static Function* get() {
    static_cast<void>(is_found_early_);
    if (!function_) function_ = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name.text));
    return function_;
  }

 private:
  static inline constinit std::atomic<Function*> function_{nullptr};
  static inline const bool is_found_early_ = get() != nullptr;
};

// A function of librdmacm or libibverbs, other than ours. The preload links neither, and the program may load
// them late.
void* find_loaded(const char* name);

template <typename Function, SymbolName name>
Function* loaded() {
  static constinit std::atomic<Function*> function{nullptr};
  if (!function) function = reinterpret_cast<Function*>(find_loaded(name.text));
  return function;
}

}  // namespace madmux::preload

// decltype() drops the attributes of glibc's declarations, which is harmless.
#pragma GCC diagnostic ignored "-Wignored-attributes"
#define NEXT(name) (madmux::preload::Next<decltype(::name), #name>::get())
#define LOADED(name) (madmux::preload::loaded<decltype(::name), #name>())
