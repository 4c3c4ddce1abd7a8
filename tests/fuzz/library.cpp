// Batches of calls from two programs, with passed descriptors, among their peers' MADs and restarts.
// With BY_KERNEL, the kernel's CM takes the peers' place.

#include "src/core/programs/views.hpp"
#include "tests/fuzz/host.hpp"

namespace madmux::fuzz {
namespace {

using namespace library;

constexpr bool kByKernel = BY_KERNEL;

// What the daemon has told either program, so that their calls can name things that exist.
struct Told {
  std::vector<madmux_id> ids{0};
};

const cm::Context& pick_context(Input& input, const Host& host) {
  const auto& all = host.programs().contexts.all();
  return std::next(all.rbegin(), input.below(all.size()))->second;
}

class Speaker {
 public:
  Speaker(Host& host, Told& told, ClientId context) : host_(host), told_(told), context_(context) {
    listen();
  }

  void speak(Input& input, bool damaged) {
    if (is_waiting_) return send();
    datagram_.clear();
    append_bytes(datagram_, Header{.sequence = sequence_ + 1});
    cookie_ = 0;
    for (unsigned count = 1 + input.below(4); count > 0; --count) add_call(input, datagram_);
    if (damaged) input.damage(datagram_);
    send();
  }

  void restarted(bool reads_datagram_again) {
    unconfirmed_.clear();
    if (reads_datagram_again || is_waiting_) send();
  }

  void listen() {
    listen_to(context_);
    for (const ClientId channel : host_.programs().contexts.dependents_of(context_)) listen_to(channel);
  }

 private:
  // A malformed datagram changes nothing, so the program can go on as if it had sent none.
  void send() {
    const auto reader = Reader::of(datagram_);
    const Verdict verdict = host_.call(context_, datagram_, cookie_);
    is_waiting_ = must_come_again(verdict);
    if (verdict == Verdict::GoOn && reader)
      sequence_ = std::max(sequence_, reader->header.sequence + reader->count - 1);
  }

  void listen_to(ClientId socket) {
    for (const Bytes& datagram : host_.collect(socket)) {
      auto reader = Reader::of(datagram);
      require(reader.has_value(), "the daemon's batches are well formed");
      if (!reader) return;
      require(socket == context_ || (first_record<EventRecord>(datagram) && reader->count <= 2),
              "an event channel gets one event a datagram");
      while (const auto record = reader->next()) hear(socket, *record);
    }
  }

  void hear(ClientId socket, const Record& record) {
    const auto type = static_cast<Notice>(record.header.type);
    if (type == Notice::Range && next_id_ == 0) next_id_ = record.as<Range>().first;
    if (type == Notice::Result) {
      require(record.as<Result>().error <= 0, "a result is 0 or an error");
      if (record.as<Result>().new_id != 0) told_.ids.push_back(record.as<Result>().new_id);
    }
    if (type == Notice::Withdrawal) unconfirmed_.erase({record.as<Withdrawal>().event, socket});
    if (type != Notice::Event) return;
    const auto event = record.as<EventRecord>();
    require(host_.programs().ids.at(event.event.id).owner == socket, "an event goes to the owner of its ID");
    // An event channel hears of no withdrawal, so an ID that leaves and returns brings its events again.
    require(unconfirmed_.emplace(event.number, socket).second || socket != context_,
            "an event is sent once in a run");
    told_.ids.push_back(event.event.id);
  }

  void add_call(Input& input, Bytes& to) {
    const auto flags = static_cast<uint8_t>(input.below(4));
    const auto pass = [&](uint64_t cookie) { cookie_ = to.size() == sizeof(Header) ? cookie : cookie_; };
    const auto add = [&](const auto& body) { append_record(to, body, flags); };
    const auto address = [&] { return cm::to_socket_address(cm::address_of(Host::pick_gid(input), 7471)); };
    const auto gid = [&] { return std::bit_cast<madmux_gid>(Host::pick_gid(input).bytes); };
    const madmux_id id =
        told_.ids.at(told_.ids.size() - 1 - input.below(std::min<size_t>(told_.ids.size(), 8)));
    madmux_conn_params params{};
    params.qp_num = input.byte();
    const unsigned small = input.below(12);
    const auto event_channel = [&] {
      return input.below(2) == 0 ? kNoClient : pick_context(input, host_).id;
    };
    switch (input.below(31)) {
      case 0:
        return add(Create{.port_space = small % 2 == 0 ? uint16_t{MADMUX_PS_TCP} : uint16_t{MADMUX_PS_UDP},
                          .event_channel = event_channel()});
      case 1: told_.ids.push_back(next_id_); return add(Create{next_id_++, MADMUX_PS_TCP});
      case 2: return add(Destroy{id});
      case 3: return add(SetOption{id, small, input.below(24)});
      case 4: return add(Bind{id, {address(), {}, 0}});
      case 5: return add(Listen{id, small});
      case 6: {
        Resolve resolve{id};
        resolve.wish.destination = address();
        resolve.wish.source = address();
        if (kByKernel) resolve.wish.routed_source = resolve.wish.source;  // a real port needs a route
        return add(resolve);
      }
      case 7: return add(Connect{id, params});
      case 8: return add(Accept{id, params});
      case 9: return add(Reject{id});
      case 10: return add(Establish{id, small % 2});
      case 11: return add(Disconnect{id});
      case 12: return add(Query{id});
      case 13: pass(small); return add(Export{id, input.byte()});
      case 14: {
        const cm::Context& from = pick_context(input, host_);
        pass(small < 2 ? small : from.cookie);
        return add(Import{from.id, from.role == cm::Role::HandOff ? 0 : id, event_channel()});
      }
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
      case 21: return add(Note{id, small, small % 2 * 1000, gid()});
      case 22: return small % 2 == 0 ? add(GetPort{small / 2}) : add(GetGid{0, small / 2});
      case 23: pass(small); return add(OpenEventChannel{input.byte()});
      case 24: pass(small); return add(OpenDoor{});
      case 25: return add(CheckEventChannel{event_channel()});
      case 26: return add(Skip{});
      default:
        return add(Take{unconfirmed_.empty() ? 0
                                             : std::next(unconfirmed_.rbegin(),
                                                         small % std::min<unsigned>(unconfirmed_.size(), 3))
                                                   ->first});
    }
  }

  Host& host_;
  Told& told_;
  const ClientId context_;
  uint64_t sequence_ = 0;
  madmux_id next_id_ = 0;
  Bytes datagram_;  // the last one, and the cookie of its descriptor
  uint64_t cookie_ = 0;
  bool is_waiting_ = false;  // for the kernel, so that the datagram is still in the socket
  std::set<std::pair<uint64_t, ClientId>> unconfirmed_;  // events, and their sockets
};

}  // namespace
}  // namespace madmux::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace madmux::fuzz;
  Input input(data, size);
  using enum Host::BackEnd;
  Host host(!kByKernel ? Madmux : input.below(4) == 0 ? KernelOnIwarp : Kernel);
  Told told;
  std::array speakers{Speaker(host, told, Host::kProgram), Speaker(host, told, Host::kProgram + 1)};
  while (input.has_more()) {
    const unsigned choice = input.below(kByKernel ? 16 : 11);
    Speaker& speaker = speakers[choice % 2];
    if (choice < 6) speaker.speak(input, choice >= 4);
    if (choice == 6 || choice > 10) kByKernel ? host.play_kernel(input) : host.play_mad(input);
    if (choice == 7) host.pass_time(madmux::cm_timeout(input.below(28)));
    if (choice == 8) {
      host.restart(!kByKernel || input.below(8) > 0);
      for (Speaker& each : speakers) each.restarted(input.below(2) == 0);
    }
    if (choice == 9) {
      const madmux::cm::Context& context = pick_context(input, host);
      if (context.role != madmux::cm::Role::Program) host.close(context.id);
    }
    if (choice == 10) host.find_neighbour(Host::pick_gid(input));
    for (Speaker& each : speakers) each.listen();
  }
  return 0;
}
