// The cable. One work item moves all packets, since a QP may be used where a netdev may not.

#include <linux/etherdevice.h>

#include "adapter.h"

static struct sk_buff_head outgoing, incoming;
static struct packet_type cable_protocol;

static void transmit(struct sk_buff* buffer) {
  struct net_device* cable = cable_protocol.dev;
  if (!buffer) return;
  buffer->dev = cable;
  buffer->protocol = cable_protocol.type;
  dev_hard_header(buffer, cable, ETH_P_802_EX1, cable->broadcast, NULL, buffer->len);
  dev_queue_xmit(buffer);
}

static void move_packets(struct work_struct* work __maybe_unused) {
  struct sk_buff* buffer;
  local_bh_disable();
  while ((buffer = skb_dequeue(&outgoing))) {
    const struct packet* packet = (const struct packet*)buffer->data;
    if (packet->dlid == SM_LID) administer(packet);
    if (packet->dlid != SM_LID && packet->dlid != own_lid()) transmit(skb_copy(buffer, GFP_ATOMIC));
    skb_queue_tail(&incoming, buffer);
  }
  while ((buffer = skb_dequeue(&incoming))) {
    deliver(buffer);
    consume_skb(buffer);
  }
  notify_consumers();
  local_bh_enable();
}
static DECLARE_WORK(mover, move_packets);

void wake_link(void) { queue_work(system_highpri_wq, &mover); }

struct sk_buff* new_packet(const struct packet* header) {
  struct sk_buff* buffer = alloc_skb(LL_MAX_HEADER + sizeof *header + header->length, GFP_ATOMIC);
  if (!buffer) return NULL;
  skb_reserve(buffer, LL_MAX_HEADER);
  skb_put_data(buffer, header, sizeof *header);
  skb_put_zero(buffer, header->length);
  return buffer;
}

void send_packet(struct sk_buff* buffer) {
  skb_queue_tail(&outgoing, buffer);
  wake_link();
}

static int receive_frame(struct sk_buff* frame, struct net_device* cable __maybe_unused,
                         struct packet_type* protocol __maybe_unused,
                         struct net_device* first __maybe_unused) {
  struct sk_buff* buffer = skb_copy(frame, GFP_ATOMIC);
  consume_skb(frame);
  if (buffer) skb_queue_tail(&incoming, buffer);
  wake_link();
  return NET_RX_SUCCESS;
}

int link_open(const char* cable) {
  skb_queue_head_init(&outgoing);
  skb_queue_head_init(&incoming);
  cable_protocol.dev = dev_get_by_name(&init_net, cable);
  if (!cable_protocol.dev) return -ENODEV;
  cable_protocol.type = htons(ETH_P_802_EX1);
  cable_protocol.func = receive_frame;
  dev_add_pack(&cable_protocol);
  return 0;
}

void link_close(void) {
  dev_remove_pack(&cable_protocol);
  cancel_work_sync(&mover);
  skb_queue_purge(&outgoing);
  skb_queue_purge(&incoming);
  dev_put(cable_protocol.dev);
}
