// Protocol 2's batches from two programs, among MADs from their peers, and with new sockets in between.

#include "src/core/programs/views.hpp"
#include "tests/fuzz/host.hpp"

namespace madmux::fuzz {
namespace {

using namespace library2;

// What the daemon has told either program, so that their calls can name things that exist.
struct Told {
  std::vector<madmux_id> ids{0};
  ClientId last_hand_off = Host::kHandOff;
};

class Speaker {
 public:
  Speaker(Host& host, Told& told, ClientId context) : host_(host), told_(told), context_(context) {
    redial(0);
  }

  void redial(uint64_t repeats) {
    sequence_ -= std::min(repeats, sequence_);
    unconfirmed_.clear();
    host_.greet(context_);
    listen();
  }

  void speak(Input& input, bool damaged) {
    Bytes datagram;
    append_bytes(datagram, Header{.sequence = sequence_ + 1});
    for (unsigned count = 1 + input.below(4); count > 0; --count, ++sequence_) add_call(input, datagram);
    if (damaged) input.damage(datagram);
    if (!host_.call(context_, datagram)) return redial(0);
    listen();
  }

  void listen() {
    for (const Batch& batch : host_.collect(context_)) {
      auto reader = Reader::of(batch.datagram);
      require(reader.has_value(), "the daemon's batches are well formed");
      if (batch.hand_off != kNoClient) told_.last_hand_off = batch.hand_off;
      while (const auto record = reader->next()) hear(*record);
    }
  }

 private:
  void hear(const Record& record) {
    const auto type = static_cast<Notice>(record.header.type);
    if (type == Notice::Range && next_id_ == 0) next_id_ = record.as<Range>().first;
    if (type == Notice::Result) {
      require(record.as<Result>().error <= 0, "a result is 0 or an error");
      if (record.as<Result>().new_id != 0) told_.ids.push_back(record.as<Result>().new_id);
    }
    if (type == Notice::Withdrawal) unconfirmed_.erase(record.as<Withdrawal>().event);
    if (type != Notice::Event) return;
    const auto event = record.as<EventRecord>();
    require(host_.owner_of(event.event.id) == context_, "an event goes to the owner of its ID");
    require(unconfirmed_.insert(event.number).second, "an event is sent once on a socket");
    told_.ids.push_back(event.event.id);
  }

  void add_call(Input& input, Bytes& to) {
    const auto flags = static_cast<uint8_t>(input.below(2));
    const auto add = [&](const auto& body) { append_record(to, body, flags); };
    const auto address = [&] { return cm::to_socket_address(cm::address_of(Host::pick_gid(input), 7471)); };
    const auto gid = [&] { return std::bit_cast<madmux_gid>(Host::pick_gid(input).bytes); };
    const madmux_id id =
        told_.ids.at(told_.ids.size() - 1 - input.below(std::min<size_t>(told_.ids.size(), 8)));
    madmux_conn_params params{};
    params.qp_num = input.byte();
    const unsigned small = input.below(12);
    switch (input.below(26)) {
      case 0: return add(Create{0, small % 2 == 0 ? uint16_t{MADMUX_PS_TCP} : uint16_t{MADMUX_PS_UDP}});
      case 1: told_.ids.push_back(next_id_); return add(Create{next_id_++, MADMUX_PS_TCP});
      case 2: return add(Destroy{id});
      case 3: return add(SetOption{id, small, input.below(24)});
      case 4: return add(Bind{id, {address(), {}, 0}});
      case 5: return add(Listen{id, small});
      case 6: {
        Resolve resolve{id};
        resolve.wish.destination = address();
        resolve.wish.source = address();
        return add(resolve);
      }
      case 7: return add(Connect{id, params});
      case 8: return add(Accept{id, params});
      case 9: return add(Reject{id});
      case 10: return add(Establish{id, small % 2});
      case 11: return add(Disconnect{id});
      case 12: return add(Query{id});
      case 13: return add(Export{id});
      case 14: return add(Import{{told_.last_hand_off, {}}});
      case 15: return add(AddChannel{id, small % 2, input.below(3), params});
      case 16: return add(GetChannel{id, small});
      case 17: return add(RawCreate{});
      case 18: return add(RawRegister{id, gid()});
      case 19: return add(RawUnregister{id, gid()});
      case 20: {
        const Envelope envelope = host_.pick_end(input).make(static_cast<Kind>(input.below(kKindCount)));
        RawSend send{id};
        std::ranges::copy(envelope.source.bytes, send.datagram.source.raw);
        std::ranges::copy(envelope.mad.bytes, send.datagram.mad);
        return add(send);
      }
      case 21: return add(Ignore{id});
      case 22: return small % 2 == 0 ? add(GetPort{small / 2}) : add(GetGid{0, small / 2});
      case 23:
        if (small == 0) return add(Import{{Host::kProgram, {}}, id});
        return add(GiveBack{id, told_.ids.at(small % told_.ids.size())});
      default:
        return add(Take{
            unconfirmed_.empty()
                ? 0
                : *std::next(unconfirmed_.rbegin(), small % std::min<unsigned>(unconfirmed_.size(), 3))});
    }
  }

  Host& host_;
  Told& told_;
  const ClientId context_;
  uint64_t sequence_ = 0;
  madmux_id next_id_ = 0;
  std::set<uint64_t> unconfirmed_;
};

}  // namespace
}  // namespace madmux::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace madmux::fuzz;
  Input input(data, size);
  Host host;
  Told told;
  std::array speakers{Speaker(host, told, Host::kProgram), Speaker(host, told, Host::kProgram + 1)};
  while (input.has_more()) {
    const unsigned choice = input.below(10);
    Speaker& speaker = speakers[choice % 2];
    if (choice < 6) speaker.speak(input, choice >= 4);
    if (choice == 6) host.play_mad(input);
    if (choice == 7) host.pass_time(madmux::cm_timeout(input.below(28)));
    if (choice >= 8) speaker.redial(input.below(8));
    for (Speaker& each : speakers) each.listen();
  }
  return 0;
}
