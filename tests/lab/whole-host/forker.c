/* A librdmacm listener whose owners are not what the kernel says. It prints "ready" or "child PID".
 *   lab-forker ADDRESS PORT bind      only binds
 *   lab-forker ADDRESS PORT share     forks, and both keep the event channel
 *   lab-forker ADDRESS PORT detach    forks, and the parent ends
 *   lab-forker ADDRESS PORT thread    listens in a second thread */
#include <err.h>
#include <netdb.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void* serve(void* arguments) {
  char** words = arguments;
  const char* mode = words[3];
  struct addrinfo* address;
  struct rdma_cm_id* id;
  struct rdma_event_channel* channel = rdma_create_event_channel();
  if (!channel || getaddrinfo(words[1], words[2], NULL, &address) ||
      rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) || rdma_bind_addr(id, address->ai_addr) ||
      (strcmp(mode, "bind") != 0 && rdma_listen(id, 1)))
    err(1, "cannot listen");
  if (strcmp(mode, "share") == 0 || strcmp(mode, "detach") == 0) {
    const pid_t child = fork();
    if (child > 0) printf("child %d\n", child);
    fflush(stdout);
    if (child > 0 && strcmp(mode, "detach") == 0) _exit(0);
  } else {
    puts("ready");
    fflush(stdout);
  }
  for (;;) pause();
}

int main(int argc, char** argv) {
  pthread_t thread;
  if (argc != 4) errx(2, "usage: lab-forker ADDRESS PORT bind|share|detach|thread");
  if (strcmp(argv[3], "thread") != 0) serve(argv);
  return pthread_create(&thread, NULL, serve, argv) || pthread_join(thread, NULL);
}
