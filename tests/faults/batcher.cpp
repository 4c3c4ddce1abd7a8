#include "tests/faults/batcher.hpp"

#include "tests/faults/host.hpp"

namespace madmux::faults {

using namespace library2;
using Wish = library::Op;
using library::Reply;

void Batcher::translate(const library::Request& request) {
  const madmux_id id = request.id;
  const library::Request::Body& body = request.body;
  switch (request.op) {
    case Wish::Create:
      return add(Create{next_id_ == 0 ? 0 : next_id_++, static_cast<uint16_t>(request.small)});
    case Wish::Destroy: return add(Destroy{id});
    case Wish::SetOption: return add(SetOption{id, request.small, request.large});
    case Wish::Bind: return add(Bind{id, body.bind});
    case Wish::Listen: return add(Listen{id, request.small});
    case Wish::Resolve: return add(Resolve{id, body.resolve});
    case Wish::Connect: return add(Connect{id, body.conn});
    case Wish::Accept: return add(Accept{id, body.conn});
    case Wish::Reject: return add(Reject{id, body.reject});
    case Wish::Establish: return add(Establish{id});
    case Wish::Disconnect: return add(Disconnect{id});
    case Wish::Query: return add(Query{id});
    case Wish::Export: return add(Export{id});
    case Wish::Import: return add(Import{body.key});
    case Wish::AddChannel:
      return add(AddChannel{id, request.small, static_cast<uint32_t>(request.large), body.conn});
    default: require(false, "the batcher does not know operation {}", static_cast<int>(request.op));
  }
}

Reply Batcher::call(const library::Request& request) {
  if (request.op == Wish::TakeEvent) return take_event();
  if (request.op == Wish::SetOption && request.small != MADMUX_OPT_USER_DATA) {
    add(SetOption{request.id, request.small, request.large}, library2::RecordHeader::kQuiet);
    return {};
  }
  const madmux_id named = request.op == Wish::Create ? next_id_ : 0;
  translate(request);
  Reply reply = exchange();
  if (named != 0) reply.id = named;
  return reply;
}

// It does not look for news while it has an event, so a withdrawal may cross the taking of a request.
Reply Batcher::take_event() {
  for (;;) {
    if (inbox_.empty() || run_ != host_.run() || unanswered_.size() >= kCallWindow / 2) {
      add(Skip{});
      exchange();
    }
    if (inbox_.empty()) return {.error = MADMUX_E_AGAIN};
    Reply reply;
    reply.body.event = inbox_.front().event;
    const bool is_request = reply.body.event.type == MADMUX_EVENT_REQUEST;
    add(Take{inbox_.front().number}, is_request ? 0 : library2::RecordHeader::kQuiet);
    inbox_.pop_front();
    if (!is_request || exchange().error == 0) return reply;
    ++world_.tally["programs: requests withdrawn as they were taken"];
  }
}

Reply Batcher::exchange() {
  if (unanswered_.size() > 1) ++world_.tally["programs: batches of several calls"];
  Reply reply;
  while (!try_exchange(reply)) ++world_.tally["programs: batches repeated after a kill"];
  require(unanswered_.empty(), "accounting: program {} has a call without an answer", key_.context);
  return reply;
}

bool Batcher::try_exchange(Reply& reply) {
  if (run_ != host_.run()) {
    inbox_.clear();
    const auto welcome = host_.welcome(key_, first_ + unanswered_.size() - 1);
    if (!welcome) return false;
    run_ = host_.run();
    for (const Batch& batch : *welcome) hear(batch.datagram, reply);
  }
  Bytes datagram;
  append_bytes(datagram, Header{.sequence = first_});
  for (const Bytes& record : unanswered_) datagram.insert(datagram.end(), record.begin(), record.end());
  const auto answers = host_.call(key_.context, datagram);
  if (!answers) return false;
  for (const Batch& batch : *answers) {
    hear(batch.datagram, reply);
    if (batch.hand_off != kNoClient) reply.body.welcome.key = host_.key_of(batch.hand_off);
  }
  return true;
}

void Batcher::hear(const Bytes& datagram, Reply& reply) {
  auto reader = Reader::of(datagram).value();
  while (const auto record = reader.next()) {
    const auto type = static_cast<Notice>(record->header.type);
    if (type == Notice::Range && next_id_ == 0) next_id_ = record->as<Range>().first;
    if (type == Notice::Event) inbox_.push_back(record->as<EventRecord>());
    if (type == Notice::Withdrawal)
      std::erase_if(inbox_,
                    [&](const EventRecord& event) { return event.number == record->as<Withdrawal>().event; });
    if (auto ahead = reader;
        type == Notice::Details && ahead.next().value().header.type == uint8_t(Notice::Result))
      reply.body.info = record->as<Details>().info;
    if (type != Notice::Result) continue;
    const auto result = record->as<library2::Result>();
    require(result.sequence == first_ + unanswered_.size() - 1,
            "accounting: a quiet call of program {} failed with {}", key_.context, result.error);
    reply.error = result.error;
    reply.id = result.new_id;
  }
  for (; first_ <= reader.header.sequence; ++first_) unanswered_.pop_front();
}

}  // namespace madmux::faults
