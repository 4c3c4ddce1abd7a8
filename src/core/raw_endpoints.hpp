#pragma once

#include "src/core/programs/event_queues.hpp"
#include "src/core/router/router.hpp"

namespace madmux {

// A program that brings its own CM is a guest with another socket: a router client whose MADs are events.
class RawEndpoints {
 public:
  struct Record {
    ClientId client = kNoClient;
    static void members(auto& io, auto& self) { io(self.client); }
  };
  using RegisterGid = std::function<Refusal(ClientId, PortId, const Credentials&, const Gid&)>;

  RawEndpoints(SavedTables& tables, Router& router, cm::Contexts& contexts, cm::Ids& ids,
               cm::EventQueues& events, std::function<ClientId()> new_client_id, RegisterGid register_gid,
               const Instant& now);

  // An empty device, or port number 0, takes any.
  cm::Status create(ClientId context, std::string_view device, unsigned number, uint64_t user_data,
                    cm::Id& created);
  cm::Status register_gid(const cm::Endpoint& end, const Gid& gid);
  cm::Status unregister_gid(const cm::Endpoint& end, const Gid& gid);
  cm::Status send(const cm::Endpoint& end, const madmux_datagram& datagram);
  Refusal deliver(ClientId receiver, const Envelope& envelope);
  void detach(const cm::Endpoint& end);  // leaves other kinds of ID alone

  const std::map<ClientId, cm::Id>& by_client() const { return by_client_; }
  void check(Flaws& flaws, const std::function<bool(ClientId)>& is_free);
  void link();

 private:
  void attach(const cm::Endpoint& end, ClientId client);

  SavedMap<Record> records_;
  Router& router_;
  cm::Contexts& contexts_;
  cm::Ids& ids_;
  cm::EventQueues& events_;
  std::function<ClientId()> new_client_id_;
  RegisterGid register_gid_;
  const Instant& now_;
  std::map<ClientId, cm::Id> by_client_;
  std::multiset<ClientId> owners_;
};

}  // namespace madmux
