/* Serves `rping -c`, with a new process for every ping. The connection stays up throughout.
 *
 *   cc socket-rping.c -o socket-rping $(pkg-config --cflags --libs libmadmux)
 *   ./socket-rping 192.0.2.1 7174        and at the peer:   rping -c -a 192.0.2.1 -p 7174 -C 10 -V
 *
 * In a ping the client names a buffer for the server to READ, and then one to WRITE the same bytes to. The
 * server answers each with a message. */
#define _DEFAULT_SOURCE
#include <endian.h>
#include <errno.h>
#include <madmux/socket.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void fail(const char* what) {
  fprintf(stderr, "socket-rping: %s: %s\n", what, madmux_socket_strerror(errno));
  exit(1);
}

/* rping's message has the layout of struct madmux_buffer, in network order. */
static struct madmux_buffer receive_buffer(int connection) {
  struct madmux_buffer named;
  const ssize_t length = recv(connection, &named, sizeof named, MSG_TRUNC);
  if (length >= 0 && length != sizeof named) errno = length == 0 ? EPIPE : EBADMSG;
  if (length != sizeof named) fail("cannot receive");
  return (struct madmux_buffer){be64toh(named.address), be32toh(named.key), be32toh(named.length)};
}

/* The answer needs no wait: it reaches the peer after the transfer that was queued before it. */
static void answer(int connection) {
  const struct madmux_buffer anything = {0, 0, 0};
  if (send(connection, &anything, sizeof anything, MSG_NOSIGNAL) < 0) fail("cannot send");
}

static void serve_ping(int connection) {
  printf("pid %d\n", (int)getpid());
  fflush(stdout);

  struct madmux_region memory;
  const struct madmux_buffer source = receive_buffer(connection);
  if (madmux_socket_register(connection, source.length, &memory, 0) != 0) fail("cannot register memory");
  if (madmux_socket_read(connection, &memory, &(struct madmux_transfer){.buffers = &source, .count = 1}, 0) !=
      0)
    fail("cannot READ");
  answer(connection);

  struct madmux_buffer sink = receive_buffer(connection);
  if (sink.length > source.length) sink.length = source.length;
  if (madmux_socket_write(connection, &memory, &(struct madmux_transfer){.buffers = &sink, .count = 1}, 0) !=
      0)
    fail("cannot WRITE");
  answer(connection);
  /* The proxy finishes the WRITE, even if this process has ended by then. */
}

/* Only looks at each ping's first message, and leaves it in the socket for the process that serves it. */
static void serve_client(int connection) {
  char first;
  ssize_t length;
  signal(SIGCHLD, SIG_DFL);
  if (madmux_socket_accept(connection, NULL, 0) != 0) fail("cannot accept");
  while ((length = madmux_socket_recv(connection, &first, 1, NULL, MSG_PEEK)) > 0) {
    int status = 0;
    const pid_t child = fork();
    if (child < 0) fail("cannot fork");
    if (child == 0) {
      serve_ping(connection);
      exit(0);
    }
    if (waitpid(child, &status, 0) < 0 || status != 0) exit(1);
  }
  if (length < 0) fail("the connection has failed");
}

int main(int argc, char** argv) {
  const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  struct addrinfo* address = NULL;
  if (argc != 3) {
    fputs("Usage: socket-rping ADDRESS PORT\n", stderr);
    return 2;
  }
  const int unknown = getaddrinfo(argv[1], argv[2], &hints, &address);
  if (unknown != 0) {
    fprintf(stderr, "socket-rping: %s port %s: %s\n", argv[1], argv[2], gai_strerror(unknown));
    return 2;
  }

  const struct madmux_socket_options small = {.message_bytes = 64, .receives = 4};
  const int listener = madmux_socket_listen(MADMUX_OWN_PROXY, address->ai_addr, &small);
  if (listener < 0) fail("cannot listen");
  freeaddrinfo(address);
  signal(SIGCHLD, SIG_IGN);
  puts("listening");
  fflush(stdout);

  for (;;) {
    const int request = madmux_socket_next(listener, NULL);
    if (request < 0) fail("cannot take a request");
    const pid_t child = fork();
    if (child < 0) perror("socket-rping: cannot fork");
    if (child == 0) {
      close(listener);
      serve_client(request);
      return 0;
    }
    close(request);
  }
}
