#include "src/core/format1.hpp"

#include "src/core/handshake/messages.hpp"
#include "src/core/programs/listeners.hpp"
#include "src/core/programs/sessions.hpp"
#include "src/core/raw_endpoints.hpp"

namespace madmux {

template <typename Value>
void Format1::put(Table table, uint64_t key, const Value& value) {
  Value::members(encoder_.clear(), value);
  tables_.at(table)->restore(key, Decoder(encoder_.bytes()));
}

bool Format1::restore_context(const SavedRecord& record) {
  cm::Context context;
  uint64_t last_sequence = 0;
  std::vector<uint8_t> last_reply;
  std::array<uint64_t, 2> taken_event{};
  Decoder in(record.value, 1);
  context.read_old_head(in);
  in(last_sequence, last_reply, taken_event, context.credentials.groups);
  put(Table::Context, record.key, context);
  return in.is_complete();
}

bool Format1::restore_id(const SavedRecord& record) {
  cm::Endpoint end;
  cm::Binding binding;
  cm::Listener listener;
  cm::Channel channel;
  cm::Connection connection;
  RawEndpoints::Record raw;
  bool is_bound = false;
  Decoder in(record.value, 1);
  in(end.owner, end.creator.pid, end.creator.start_ticks, end.kind, end.state, end.port_space, end.qp_type);
  cm::Options::members(in, end.options);
  in(end.finished, end.local, end.remote, end.service_id, is_bound);
  in(binding.service_id, binding.remote, binding.local, binding.user, end.port, end.path, end.roce,
     end.passive);
  in(connection.request, connection.reply, connection.comm_id, connection.peer_comm_id);
  in(connection.dreq_tid, connection.sends, connection.mra_timeout, connection.deadline);
  in(listener.backlog, end.parent, channel.joining, channel.index, raw.client);

  end.options.has_tos = end.options.tos != 0;
  const bool has_connection = kind_of(connection.request).has_value();
  connection.state = end.state;
  end.half_open = end.state == cm::State::Requested || end.state == cm::State::Accepted;
  // A connection that ended by a disconnect keeps its port until it is destroyed.
  if (has_connection && (end.state != cm::State::Closed || is_bound)) end.state = cm::State::Resolved;
  readings_[record.key] = {end.port_space, connection.request.get8(req::transport)};
  put(Table::Id, record.key, end);
  if (is_bound) put(Table::Binding, record.key, binding);
  if (end.state == cm::State::Listening) put(Table::Listener, record.key, listener);
  if (end.is_channel()) put(Table::Channel, record.key, channel);
  if (end.kind == cm::IdKind::Raw) put(Table::Raw, record.key, raw);
  if (has_connection) put(Table::Connection, record.key, connection);
  return in.is_complete();
}

bool Format1::restore_event(const SavedRecord& record) {
  cm::Event event;
  Mad cause;
  Decoder in(record.value, 1);
  in(event.id, event.channel, event.status, event.channel_index, event.type, event.cause, event.is_final,
     cause);
  cm::Endpoint end;
  cm::Connection connection{&end};
  end.port_space = readings_[event.id].first;
  connection.request.set(req::transport, readings_[event.id].second);
  event.body = read_peer_message(connection, cause);
  put(Table::Event, record.key, event);
  return in.is_complete();
}

}  // namespace madmux
