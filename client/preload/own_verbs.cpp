#include "client/preload/own_verbs.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <new>
#include <string_view>

#include "client/preload/next.hpp"

namespace madmux::preload {
namespace {

// Never freed, since IDs point to what it holds.
struct Replacement {
  ibv_context *inherited, *own;
  ibv_pd* domain;
  Replacement* next;
};

constinit std::atomic<bool> is_forked{false}, has_imported{false};
constinit std::atomic<Replacement*> replacements{nullptr};

[[gnu::constructor]] void follow_forks_for_verbs() {
  pthread_atfork(nullptr, nullptr, [] {
    is_forked = true;
    has_imported = false;
    replacements = nullptr;
  });
}

const Replacement* find_replacement(const Replacement* first, const ibv_context* inherited) {
  while (first && first->inherited != inherited) first = first->next;
  return first;
}

const Replacement* replacement_for(ibv_context* context) {
  Replacement* first = replacements;
  if (const Replacement* known = find_replacement(first, context)) return known;
  if (::fcntl(context->cmd_fd, F_GETOWN) == ::getpid()) return nullptr;
  ibv_context* own = LOADED(ibv_open_device)(context->device);
  ibv_pd* domain = own ? LOADED(ibv_alloc_pd)(own) : nullptr;
  auto* fresh = domain ? new (std::nothrow) Replacement{context, own, domain, first} : nullptr;
  while (fresh && !find_replacement(fresh->next, context)) {
    if (replacements.compare_exchange_strong(fresh->next, fresh)) return fresh;
  }
  // It has failed, or another thread was faster.
  delete fresh;
  if (domain) LOADED(ibv_dealloc_pd)(domain);
  if (own) LOADED(ibv_close_device)(own);
  return find_replacement(replacements, context);
}

}  // namespace

// The owner of a file only says who would get SIGIO, which nobody asks of this device. So it can serve to
// tell which process has opened it.
int note_if_verbs(const char* path, int fd) {
  if (fd >= 0 && std::string_view(path).starts_with("/dev/infiniband/uverbs"))
    ::fcntl(fd, F_SETOWN, ::getpid());
  return fd;
}

void note_import() { has_imported = true; }

bool needs_own_verbs() { return is_forked && has_imported; }

ibv_context* own_context(ibv_context* context) {
  const Replacement* replacement = replacement_for(context);
  return replacement ? replacement->own : context;
}

void give_own_verbs(rdma_cm_id& id) {
  const int errno_before = errno;
  if (const Replacement* replacement = id.verbs && !id.qp ? replacement_for(id.verbs) : nullptr) {
    id.verbs = replacement->own;
    id.pd = replacement->domain;
  }
  errno = errno_before;
}

}  // namespace madmux::preload
