#include <link.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "client/preload/next.hpp"

namespace madmux::preload {
namespace {

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* list) {
        if (*library->dlpi_name)
          static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

bool is_ours(void* function) {
  Dl_info theirs{}, ours{};
  return dladdr(function, &theirs) && dladdr(reinterpret_cast<void*>(&is_ours), &ours) &&
         theirs.dli_fbase == ours.dli_fbase;
}

}  // namespace

// RTLD_NEXT does not see what a plug-in has brought along, as UCX's, libfabric's and Python's do.
void* find_loaded(const char* name) {
  if (void* function = dlsym(RTLD_NEXT, name)) return function;
  for (const std::string& path : loaded_libraries()) {
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    void* function = library ? dlsym(library, name) : nullptr;
    // The library stays open, so that the address stays good.
    if (function && !is_ours(function)) return function;
    if (library) dlclose(library);
  }
  std::fprintf(stderr, "madmux: the program calls %s without its library; link it with -lrdmacm -libverbs\n",
               name);
  std::abort();
}

}  // namespace madmux::preload
