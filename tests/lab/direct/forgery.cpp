#include "forgery.hpp"

#include <array>

#include "client/preload/direct/parcel.hpp"
#include "src/base/received_datagram.hpp"

namespace hand_off {

using namespace madmux;
using preload::direct::Label;

uint32_t listener_in(int hand_off) {
  Label label;
  receive_datagram(hand_off, &label, sizeof label, MSG_PEEK);
  return label.listener;
}

int forge(int hand_off, Lie lie, uint32_t id) {
  Label label;
  const UniqueFd carrier = receive_datagram(hand_off, &label, sizeof label, MSG_PEEK).descriptor;
  switch (lie) {
    case Lie::EventType: label.request.event.event = static_cast<uint32_t>(CmEventType::Disconnected); break;
    case Lie::Bell: label.request.bell = id; break;
    case Lie::Request: label.request.event.id = id; break;
    case Lie::Listener: label.listener = id; break;
    case Lie::Seal: label.seal = id; break;
  }
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) return -1;
  UniqueFd sender(ends[0]), forged(ends[1]);
  return send_datagram(sender.get(), bytes_of(label), carrier.get()) ? forged.release() : -1;
}

}  // namespace hand_off
