/* Preloaded into an rdmacm-mux binary, in place of libibumad, to put it on the benchmark's wire. */

#include <errno.h>
#include <infiniband/umad.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

enum { GID_SIZE = 16, MAD_SIZE = 256, REQ_REMOTE_GID = 96 };

int umad_open_port(const char* ca_name, int portnum) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  const char* prefix = getenv("MADMUX_BENCH_WIRE");
  if (!prefix) return -ENODEV;
  snprintf(address.sun_path, sizeof address.sun_path, "%s-%s-%d", prefix, ca_name, portnum);
  const int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
  return connect(fd, (struct sockaddr*)&address, sizeof address) == 0 ? fd : -EIO;
}

int umad_close_port(int portid) { return close(portid); }

int umad_register(int portid, int mgmt_class, int mgmt_version, uint8_t rmpp_version,
                  long method_mask[16 / sizeof(long)]) {
  (void)portid, (void)mgmt_class, (void)mgmt_version, (void)rmpp_version, (void)method_mask;
  return 0;
}

int umad_unregister(int portid, int agentid) {
  (void)portid, (void)agentid;
  return 0;
}

/* rdmacm-mux addresses a MAD to its own sender. The benchmark sends it only REQs, which name their peer. */
int umad_send(int portid, int agentid, void* umad, int length, int timeout_ms, int retries) {
  (void)agentid, (void)length, (void)timeout_ms, (void)retries;
  ib_user_mad_t* packet = umad;
  const struct iovec parts[] = {
      {packet->addr.gid, GID_SIZE}, {packet->data + REQ_REMOTE_GID, GID_SIZE}, {packet->data, MAD_SIZE}};
  return writev(portid, parts, 3) < 0 ? -EIO : 0;
}

int umad_recv(int portid, void* umad, int* length, int timeout_ms) {
  (void)timeout_ms;
  ib_user_mad_t* packet = umad;
  uint8_t destination[GID_SIZE];
  const struct iovec parts[] = {
      {packet->addr.gid, GID_SIZE}, {destination, GID_SIZE}, {packet->data, MAD_SIZE}};
  if (readv(portid, parts, 3) <= 0) _exit(0); /* the benchmark has gone */
  *length = MAD_SIZE;
  return 0;
}
