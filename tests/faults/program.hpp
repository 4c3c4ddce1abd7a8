#pragma once

#include <optional>

#include "tests/faults/batcher.hpp"

namespace madmux::faults {

class Host;

// A user of the real CM, through the library's requests. It listens, connects, opens sessions, hands IDs on
// and reaches for those of others. It keeps its own story of each ID, and holds every event against that.
class Program {
 public:
  enum class Phase { Listening, Connecting, Responded, Requested, Accepted, Established, Closing, Ended };
  struct Story {
    Phase phase{};
    bool is_session = false, is_sidr = false;
    madmux_id session = 0;  // of a channel
    uint32_t qpn = 0, peer_qpn = 0;
    uint64_t peer_guid = 0;
  };
  using Stories = std::map<madmux_id, Story>;

  Program(World& world, Host& its_host, uid_t its_user);

  void act();
  void notify();
  void receive(const library::Key& key, madmux_id id, Stories stories);
  void become_obliging();  // reads and answers everything at once from now on
  void disconnect(madmux_id id);
  void destroy(madmux_id id);
  void check_handshakes_ended() const;
  const Stories& stories() const { return stories_; }

  Host& host;
  const uid_t user;
  ClientId context = kNoClient;
  std::optional<Batcher> batcher;  // if it speaks protocol 2
  bool alive = true;
  Instant reads_at{};

 private:
  library::Reply call(library::Request request);
  library::Reply call(library::Op op, madmux_id id, uint32_t small = 0, uint64_t large = 0);
  std::optional<madmux_id> create(bool sidr);
  void listen();
  void connect();
  bool add_channels(madmux_id session);
  void answer(madmux_id id);
  void hand_off(madmux_id id);
  void trespass();
  void read_events();
  void note(const madmux_event& event);
  void note_session(const madmux_event& event, Story& session);
  void learn_peer(madmux_id id);
  madmux_conn_params params_for(Story& story);

  World& world_;
  Random& random_;
  Stories stories_;
  uint64_t sequence_ = 0;
  bool obliging_ = false, will_read_ = false;
};

}  // namespace madmux::faults
