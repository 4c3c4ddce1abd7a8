// The calls of librdmacm and libibverbs through which an imported ID gets its `verbs`, on either path. In a
// program that does not import, each only passes the call on.

#include "client/preload/interpose_rdmacm.hpp"

#include <madmux/rdmacm_abi.h>
#include <rdma/rdma_cma.h>

#include <cerrno>

#include "client/preload/next.hpp"
#include "client/preload/own_verbs.hpp"

namespace madmux::preload {
namespace {

// While librdmacm may give an ID its device. It then allocates a protection domain, which in an inherited
// context would stay until the parent ends.
thread_local bool is_attaching = false;

struct Attaching {
  Attaching() { is_attaching = needs_own_verbs(); }
  ~Attaching() { is_attaching = false; }
  Attaching(const Attaching&) = delete;
  Attaching& operator=(const Attaching&) = delete;
};

// After a LISTEN, librdmacm asks for the ID's device. This one listens already, so the command is left out.
void attach_imported(rdma_cm_id& id) {
  const int errno_before = errno;
  note_import();
  {
    const Attaching scope;
    skipped_fd = id.channel->fd;
    LOADED(rdma_listen)(&id, 0);
    skipped_fd = kNoSkippedFd;
  }
  if (needs_own_verbs()) give_own_verbs(id);
  errno = errno_before;
}

}  // namespace
}  // namespace madmux::preload

using namespace madmux::preload;

extern "C" {

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, size_t optlen) {
  const int result = LOADED(rdma_set_option)(id, level, optname, optval, optlen);
  if (result == 0 && level == MADMUX_RDMA_OPTION_LEVEL && optname == MADMUX_RDMA_IMPORT) attach_imported(*id);
  return result;
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  int result = 0;
  {
    const Attaching scope;
    result = LOADED(rdma_get_cm_event)(channel, event);
  }
  if (result != 0 || !needs_own_verbs()) return result;
  const rdma_cm_event_type type = (*event)->event;
  if (type == RDMA_CM_EVENT_CONNECT_REQUEST || type == RDMA_CM_EVENT_ADDR_RESOLVED)
    give_own_verbs(*(*event)->id);
  return 0;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return LOADED(ibv_alloc_pd)(is_attaching ? own_context(context) : context);
}

}  // extern "C"
