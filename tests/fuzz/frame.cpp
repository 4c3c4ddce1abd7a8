// A guest's byte stream, cut at any place, through the real link and into the router.

#include <sys/ioctl.h>
#include <sys/socket.h>

#include "src/server/guest_socket.hpp"
#include "tests/fuzz/host.hpp"

namespace madmux::fuzz {
namespace {

std::vector<uint8_t> make_stream(Input& input, Host& host) {
  std::vector<uint8_t> stream;
  for (unsigned frames = input.below(24); frames > 0; --frames) {
    const Envelope envelope = host.pick_end(input).make(static_cast<Kind>(input.below(kKindCount)));
    QemuFrame frame = QemuFrame::carrying(envelope.source, envelope.source, envelope.mad);
    frame.op = static_cast<FrameOp>(input.below(4));
    QemuFrameBytes bytes = frame.encode();
    input.damage(bytes);
    stream.insert(stream.end(), bytes.begin(), bytes.end());
  }
  stream.resize(stream.size() + input.byte());  // an unfinished frame
  return stream;
}

FrameError route(Host& host, const QemuFrame& frame) {
  Router& router = host.router();
  const Refusal refusal =
      frame.op == FrameOp::Register ? router.register_gid(Host::kGuest, frame.guest_gid)
      : frame.op == FrameOp::Unregister
          ? router.unregister_gid(Host::kGuest, frame.guest_gid, host.now())
          : router.send(Host::kGuest, 0, {frame.guest_gid, {}, {}, frame.mad}, host.now());
  return refusal ? FrameError::Invalid : FrameError::Ok;
}

void play(Input input) {
  Host host;
  const std::vector<uint8_t> stream = make_stream(input, host);
  std::array<int, 2> ends{};
  require(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "there is a socket");
  const UniqueFd guest(ends[0]);
  EventLoop loop;
  DrainWatch drains(loop, [](ClientId) {});
  GuestSocket link(loop, drains, Host::kGuest, UniqueFd(ends[1]), [](int) {});

  size_t served = 0, replied = 0;
  const auto on_frame = [&](const QemuFrame& frame) {
    const auto written = std::span(stream).subspan(served++ * kQemuFrameSize).first<kQemuFrameSize>();
    require(frame.encode() == QemuFrame::decode(written).encode(), "frames come whole and in order");
    return route(host, frame);
  };
  const GuestSocket::Options options{4096, input.below(2) == 1};
  for (size_t sent = 0; sent < stream.size();) {
    const size_t piece = input.has_more() ? 1 + 9 * input.byte() : kQemuFrameSize;
    sent += ::send(guest.get(), &stream[sent], std::min(piece, stream.size() - sent), 0);
    for (int unread = 1; unread > 0; ::ioctl(link.socket(), FIONREAD, &unread)) {
      require(link.serve(FdWatch::kReadable, options, on_frame), "no content ends the link");
      link.answer(options);
    }
    for (QemuFrameBytes reply; ::recv(guest.get(), reply.data(), reply.size(), 0) == kQemuFrameSize;) {
      replied += QemuFrame::decode(reply).type == FrameType::Reply;
    }
  }
  require(served == stream.size() / kQemuFrameSize && replied == served, "each whole frame gets one reply");
}

}  // namespace
}  // namespace madmux::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  madmux::fuzz::play({data, size});
  return 0;
}
