#pragma once

#include <optional>

#include "tests/faults/batcher.hpp"

namespace madmux::faults {

class Host;

// A user of the real CM, through the library's calls. It listens, connects, opens sessions and event
// channels, asks for notes, hands IDs on and reaches for those of others. It keeps its own story of each ID,
// and holds every event against that.
class Program {
 public:
  enum class Phase { Listening, Connecting, Responded, Requested, Accepted, Established, Closing, Ended };
  struct Story {
    Phase phase{};
    bool is_session = false, is_sidr = false;
    madmux_id session = 0;  // of a channel
    ClientId event_channel = kNoClient;
    bool may_end_unheard = false;  // as a request does on an event channel, until it is accepted
    bool was_librdmacms = false;   // it has been on an event channel, which hears of a peer's new MAC
    bool may_owe_drep = false;     // for which the kernel waits without limit, also after the final event
    uint32_t note = 0;             // the token of one that is still to come
    uint32_t qpn = 0, peer_qpn = 0;
    uint64_t peer_guid = 0;
    uint8_t traffic_class = 0;  // that its request must have
  };
  using Stories = std::map<madmux_id, Story>;

  Program(World& world, Host& its_host, uid_t its_user);

  void begin(ClientId its_context);
  void act();
  void notify();
  void become_obliging();  // reads and answers everything at once from now on
  void disconnect(madmux_id id);
  void destroy(madmux_id id);
  void check_handshakes_ended() const;
  const Stories& stories() const { return stories_; }

  Host& host;
  const uid_t user;
  ClientId context = kNoClient;
  bool alive = true;
  Instant reads_at{};

 private:
  struct Descriptor {
    ClientId context = kNoClient;
    uint64_t cookie = 0;
  };

  test::Reply call(const test::Call& call);
  std::optional<madmux_id> create(bool sidr, ClientId event_channel);
  void listen();
  void connect();
  bool add_channels(madmux_id session);
  void answer(madmux_id id);
  void reject(madmux_id id);
  void ask_for_note(madmux_id id);

  template <typename Body>
  Descriptor open(Body body);
  void open_event_channel();
  void replace_event_channel();
  ClientId any_event_channel();
  void require_gone(madmux_id id);
  void hand_off(madmux_id id);
  void migrate(madmux_id id);
  bool receive(const Descriptor& from, madmux_id which, madmux_id id, Stories stories);
  void trespass();

  void read_events();
  void note(const madmux_event& event);
  void note_session(const madmux_event& event, Story& session);
  void learn_peer(madmux_id id);
  madmux_conn_params params_for(Story& story);

  World& world_;
  Random& random_;
  Stories stories_;
  std::optional<Batcher> batcher_;
  std::vector<Descriptor> event_channels_;
  bool obliging_ = false, will_read_ = false;
};

}  // namespace madmux::faults
