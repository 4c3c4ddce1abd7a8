// perftest makes a second connection to a new listener, and its client does not wait for that. Loaded into
// both ends, this decides the race: each rdma_connect() waits for as many rdma_listen() calls, which the file
// $IN_TURN counts. With $CLIENT_FIRST, the second listen never comes.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char* counter(void) {
  const char* path = getenv("IN_TURN");
  return path ? path : "";
}

int rdma_listen(struct rdma_cm_id* id, int backlog) {
  static int listens;
  int (*next)(struct rdma_cm_id*, int) = NULL;
  *(void**)&next = dlsym(RTLD_NEXT, "rdma_listen");
  if (++listens > 1 && getenv("CLIENT_FIRST")) pause();
  const int result = next(id, backlog);
  return result != 0 ? result : truncate(counter(), listens);
}

int rdma_connect(struct rdma_cm_id* id, struct rdma_conn_param* conn_param) {
  static int connects;
  int (*next)(struct rdma_cm_id*, struct rdma_conn_param*) = NULL;
  *(void**)&next = dlsym(RTLD_NEXT, "rdma_connect");
  ++connects;
  struct stat file;
  while (!getenv("CLIENT_FIRST") && stat(counter(), &file) == 0 && file.st_size < connects) usleep(10000);
  return next(id, conn_param);
}
