/* Logs in to an SRP target over the RDMA CM, and writes one 512-byte block of LUN 0 to standard output.
 * GUID is the target's service GUID, in 16 hex digits. The initiator's port ID is its GID. */
#include <endian.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "common.h"

enum { LOGIN_RESPONSE = 0xc0, LOGIN_REJECT = 0xc2, COMMAND = 0x02, RESPONSE = 0xc1 }; /* SRP opcodes */
enum { READ_10 = 0x28, UNIT_ATTENTION = 6, BLOCK_SIZE = 512, ATTEMPTS = 3 };

/* SRP's fields are big-endian. */
struct __attribute__((packed)) login_request {
  uint64_t tag;
  uint16_t buffer_formats;
  uint8_t flags, opcode;
  uint32_t max_command_length;
  struct madmux_gid initiator;
  uint64_t target_extension, target_guid;
};

struct __attribute__((packed)) command {
  uint8_t opcode, unused_1[4], buffer_format, unused_6[2];
  uint64_t tag;
  uint8_t lun_and_attributes[16];
  uint8_t scsi_opcode, scsi_flags;
  uint32_t block;
  uint8_t group;
  uint16_t block_count;
  uint8_t rest_of_cdb[7];
  uint64_t address;
  uint32_t rkey, length;
};

static void log_in(madmux_context* context, madmux_id id, const struct endpoint* endpoint, uint64_t guid) {
  struct madmux_info info;
  check(madmux_query(context, id, &info), "query");
  const struct login_request login = {.buffer_formats = htobe16(1 << 1), /* direct */
                                      .max_command_length = htobe32(sizeof(struct command)),
                                      .initiator = info.path.sgid,
                                      .target_extension = htobe64(guid),
                                      .target_guid = htobe64(guid)};
  struct madmux_conn_params params = conn_params(endpoint);
  params.responder_resources = 4; /* without it the QP gives the target no remote access */
  params.private_data_len = sizeof login;
  memcpy(params.private_data, &login, sizeof login);
  check(madmux_connect(context, id, &params), "connect");

  struct madmux_event event;
  check(madmux_get_event(context, &event, -1), "get an event");
  const uint8_t* answer = event.conn.private_data;
  if (event.type == MADMUX_EVENT_REJECTED && answer[0] == LOGIN_REJECT)
    errx(1, "login refused, SRP reason 0x%02x%02x%02x%02x", answer[4], answer[5], answer[6], answer[7]);
  if (event.type != MADMUX_EVENT_RESPONSE)
    errx(1, "%s, status %u", madmux_event_name(event.type), event.status);
  if (answer[0] != LOGIN_RESPONSE) errx(1, "the peer is not an SRP target");
  check(madmux_ready_qp(context, id, endpoint->qp), "ready the QP");
  check(madmux_establish(context, id), "establish");
  expect_event(context, MADMUX_EVENT_ESTABLISHED);
}

/* The target puts the block into `into` by RDMA WRITE, and then responds. */
static void read_block(const struct endpoint* endpoint, uint32_t block, const struct ibv_mr* into) {
  for (unsigned attempt = 1;; attempt++) {
    const struct command command = {.opcode = COMMAND,
                                    .buffer_format = 1, /* one direct buffer, for data in */
                                    .tag = attempt,
                                    .scsi_opcode = READ_10,
                                    .block = htobe32(block),
                                    .block_count = htobe16(1),
                                    .address = htobe64((uintptr_t)into->addr),
                                    .rkey = htobe32(into->rkey),
                                    .length = htobe32(BLOCK_SIZE)};
    uint8_t response[MESSAGE_MAX] = {0};
    send_message(endpoint, &command, sizeof command);
    receive_message(endpoint, -1, response);
    if (response[0] != RESPONSE) errx(1, "unexpected SRP opcode 0x%02x", response[0]);
    const unsigned status = response[19], sense_key = response[36 + 2] & 0xf;
    if (status == 0) return;
    /* A target may greet a new initiator with a unit attention. */
    if (sense_key != UNIT_ATTENTION || attempt == ATTEMPTS)
      errx(1, "SCSI status %u, sense key %u", status, sense_key);
  }
}

int main(int argc, char** argv) {
  if (argc != 5) errx(2, "usage: srp-read HOST PORT GUID BLOCK");
  char* end;
  const uint64_t guid = strtoull(argv[3], &end, 16);
  if (*end != '\0') errx(2, "%s: expected 16 hex digits", argv[3]);
  const uint32_t block = parse_number(argv[4], UINT32_MAX);

  madmux_context* context;
  check(madmux_open(NULL, &context), "open");
  const madmux_id id = resolve(context, argv[1], argv[2]);
  struct ibv_pd* pd = open_device(context, id);
  const struct endpoint endpoint = create_endpoint(context, id, pd, IBV_QPT_RC);
  static char data[BLOCK_SIZE];
  const struct ibv_mr* into =
      ibv_reg_mr(pd, data, sizeof data, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  if (!into) err(1, "register memory");

  log_in(context, id, &endpoint, guid);
  read_block(&endpoint, block, into);
  if (fwrite(data, sizeof data, 1, stdout) != 1 || fflush(stdout) != 0) err(1, "write");

  check(madmux_disconnect(context, id), "disconnect");
  expect_event(context, MADMUX_EVENT_DISCONNECTED);
  madmux_close(context);
  return 0;
}
