#pragma once

// librdmacm opens each device once, and gives that context to every ID. A worker that is forked without exec
// would so get its parent's, on which it cannot send, and where its QPs would outlive it. Once such a process
// imports, its new IDs get a context and a protection domain that it has opened itself.

struct ibv_context;
struct rdma_cm_id;

namespace madmux::preload {

// Takes the result of open(), and returns it.
int note_if_verbs(const char* path, int fd);
void note_import();
bool needs_own_verbs();

// This process's context for the same device. It is `context` if that is its own, or if no other can be
// opened.
ibv_context* own_context(ibv_context* context);
// For an ID that has no QP yet.
void give_own_verbs(rdma_cm_id& id);

}  // namespace madmux::preload
