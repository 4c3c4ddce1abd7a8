// A libmadmux program with real QPs that a scenario steers: one command a line in, one line of answer out.
// The answer starts with "error" if the call failed. Data is in hex. The only argument is the path of a
// socket at which other puppets can give this one an ID. With CM_PUPPET_NONBLOCK set, calls do not wait.
#include <sys/un.h>
#include <unistd.h>

#include <iomanip>
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <madmux/verbs.h>

extern "C" {
#include "client/examples/common.h"
}

namespace {

constexpr size_t kGrhSize = 40;

using Arguments = std::vector<std::string>;
using Bytes = std::vector<uint8_t>;

void must(int result) {
  if (result < 0) throw std::runtime_error(madmux_strerror(result));
}

std::string to_hex(const void* data, size_t length) {
  std::ostringstream text;
  for (size_t i = 0; i < length; i++)
    text << std::hex << std::setw(2) << std::setfill('0') << +static_cast<const uint8_t*>(data)[i];
  return text.str();
}

Bytes from_hex(const Arguments& arguments, size_t index, size_t max) {
  const std::string text = index < arguments.size() ? arguments[index] : "";
  if (text.size() > 2 * max) throw std::runtime_error("too much data");
  Bytes bytes;
  for (size_t i = 0; i < text.size(); i += 2) bytes.push_back(std::stoi(text.substr(i, 2), nullptr, 16));
  return bytes;
}

madmux_id id_in(const Arguments& arguments) { return std::stoull(arguments.at(0)); }

sockaddr_un unix_address(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

// An empty datagram with room for one descriptor.
struct Envelope {
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
  msghdr message{nullptr, 0, nullptr, 0, control, sizeof control, 0};
};

class Puppet {
 public:
  explicit Puppet(const std::string& path) : socket_(::socket(AF_UNIX, SOCK_DGRAM, 0)) {
    const sockaddr_un address = unix_address(path);
    if (::bind(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
      throw std::runtime_error("cannot bind " + path);
    madmux_options options{};
    options.flags = std::getenv("CM_PUPPET_NONBLOCK") ? MADMUX_NONBLOCK : 0;
    must(madmux_open(&options, &context_));
  }

  std::string run(const std::string& name, const Arguments& arguments) {
    static const std::map<std::string, int (*)(madmux_context*, madmux_id)> plain_calls = {
        {"establish", madmux_establish}, {"disconnect", madmux_disconnect}, {"destroy", madmux_destroy}};
    static const std::map<std::string, std::string (Puppet::*)(const Arguments&)> commands = {
        {"listen", &Puppet::listen}, {"resolve", &Puppet::resolve},   {"connect", &Puppet::connect},
        {"ready", &Puppet::ready},   {"channels", &Puppet::channels}, {"accept", &Puppet::accept},
        {"reject", &Puppet::reject}, {"event", &Puppet::event},       {"give", &Puppet::give},
        {"take", &Puppet::take},     {"send", &Puppet::send},         {"receive", &Puppet::receive},
        {"qp", &Puppet::qp},         {"join", &Puppet::join},         {"leave", &Puppet::leave}};
    if (commands.contains(name)) return (this->*commands.at(name))(arguments);
    must(plain_calls.at(name)(context_, id_in(arguments)));
    return "ok";
  }

 private:
  struct DatagramPeer {
    ibv_ah* handle;
    uint32_t qp_num, qkey;
  };

  madmux_id create(const std::string& space) {
    madmux_id id = 0;
    const madmux_port_space chosen = space == "udp"             ? MADMUX_PS_UDP
                                     : space.starts_with("gid") ? MADMUX_PS_SERVICE
                                                                : MADMUX_PS_TCP;
    must(madmux_create(context_, chosen, space == "gid-ud" ? MADMUX_QP_UD : MADMUX_QP_DEFAULT, 0, &id));
    return id;
  }

  // With "gid", the one that an AF_IB address in the TCP port space has.
  static uint64_t service_id_in(const Arguments& arguments) {
    return uint64_t{MADMUX_PS_TCP} << 16 | std::stoul(arguments.at(2));
  }

  endpoint new_endpoint(madmux_id id) {
    madmux_info info{};
    must(madmux_query(context_, id, &info));
    ibv_pd*& pd = domains_[info.port.device];
    if (!pd) pd = open_device(context_, id);
    return create_endpoint(context_, id, pd, static_cast<ibv_qp_type>(info.qp_type));
  }

  // tcp|udp|gid|gid-ud ADDRESS PORT
  std::string listen(const Arguments& arguments) {
    const madmux_id id = create(arguments.at(0));
    const madmux_address local = parse_address(arguments.at(1).c_str(), arguments.at(2).c_str());
    madmux_bind_params params{};
    params.local = &local.sa;
    params.service_id = service_id_in(arguments);
    must(madmux_bind(context_, id, &params));
    must(madmux_listen(context_, id, 0));
    return std::to_string(id);
  }

  // tcp|udp|gid|gid-ud ADDRESS PORT [SOURCE-ADDRESS SOURCE-PORT]
  std::string resolve(const Arguments& arguments) {
    const madmux_id id = create(arguments.at(0));
    const madmux_address peer = parse_address(arguments.at(1).c_str(), arguments.at(2).c_str());
    madmux_resolve_params params{};
    params.destination = &peer.sa;
    madmux_address source{};
    if (arguments.size() > 3) {
      source = parse_address(arguments[3].c_str(), arguments.at(4).c_str());
      params.source = &source.sa;
    }
    params.service_id = service_id_in(arguments);
    must(madmux_resolve(context_, id, &params));
    return std::to_string(id);
  }

  // ID [QP-NUMBER]: the number is given in place of its own QP's.
  std::string connect(const Arguments& arguments) {
    const madmux_id id = id_in(arguments);
    madmux_conn_params params = conn_params(&(endpoints_[id] = new_endpoint(id)));
    if (arguments.size() > 1) params.qp_num = std::stoul(arguments[1]);
    must(madmux_connect(context_, id, &params));
    return "ok";
  }

  // SESSION COUNT: answers with the new channels' IDs.
  std::string channels(const Arguments& arguments) {
    std::vector<madmux_id> ids(std::stoul(arguments.at(1)));
    std::vector<endpoint> created;
    std::vector<madmux_conn_params> params;
    while (params.size() < ids.size())
      params.push_back(conn_params(&created.emplace_back(new_endpoint(id_in(arguments)))));
    must(madmux_session_connect(context_, id_in(arguments), params.data(), ids.size(), ids.data()));
    std::string answer;
    for (size_t i = 0; i < ids.size(); i++) {
      endpoints_[ids[i]] = created[i];
      answer += (i ? " " : "") + std::to_string(ids[i]);
    }
    return answer;
  }

  // ID...: one that has no QP here gets a new one.
  std::string ready(const Arguments& arguments) {
    for (const std::string& text : arguments) {
      const madmux_id id = std::stoull(text);
      if (!endpoints_.contains(id)) endpoints_[id] = new_endpoint(id);
      must(madmux_ready_qp(context_, id, endpoints_.at(id).qp));
    }
    return "ok";
  }

  // ID GROUP [send-only]
  std::string join(const Arguments& arguments) {
    const madmux_address address = parse_address(arguments.at(1).c_str(), "0");
    madmux_group group{};
    const unsigned flags = arguments.size() > 2 ? MADMUX_JOIN_SEND_ONLY : 0;
    const int result = madmux_join(context_, id_in(arguments), &address.sa, flags, &group);
    if (result == MADMUX_PENDING) return "pending";
    must(result);
    if (!endpoints_.contains(id_in(arguments))) ready({arguments.at(0)});
    ibv_ah_attr way{};
    madmux_to_ibv_ah_attr(&group.ah_attr, &way);
    return ibv_attach_mcast(endpoints_.at(id_in(arguments)).qp, &way.grh.dgid, way.dlid) == 0
               ? "ok"
               : "error: cannot attach";
  }

  // ID GROUP
  std::string leave(const Arguments& arguments) {
    const madmux_address address = parse_address(arguments.at(1).c_str(), "0");
    must(madmux_leave(context_, id_in(arguments), &address.sa));
    return "ok";
  }

  // ID: answers with the number of its QP.
  std::string qp(const Arguments& arguments) {
    return std::to_string(endpoints_.at(id_in(arguments)).qp->qp_num);
  }

  // ID [PRIVATE-DATA [Q_KEY]]
  std::string accept(const Arguments& arguments) {
    const madmux_id id = id_in(arguments);
    const Bytes data = from_hex(arguments, 1, MADMUX_REP_PRIVATE_DATA);
    madmux_conn_params params = conn_params(&(endpoints_[id] = new_endpoint(id)));
    params.private_data_len = data.size();
    std::copy(data.begin(), data.end(), params.private_data);
    if (arguments.size() > 2) params.qkey = std::stoul(arguments[2]);
    must(madmux_ready_qp(context_, id, endpoints_[id].qp));
    must(madmux_accept(context_, id, &params));
    return "ok";
  }

  // ID [PRIVATE-DATA]
  std::string reject(const Arguments& arguments) {
    const Bytes data = from_hex(arguments, 1, MADMUX_REJ_PRIVATE_DATA);
    madmux_reject_params params{};
    params.private_data_len = data.size();
    std::copy(data.begin(), data.end(), params.private_data);
    must(madmux_reject(context_, id_in(arguments), &params));
    return "ok";
  }

  // MILLISECONDS
  std::string event(const Arguments& arguments) {
    madmux_event event{};
    const int result = madmux_get_event(context_, &event, std::stoi(arguments.at(0)));
    if (result == MADMUX_E_AGAIN) return "none";
    must(result);
    if (event.type == MADMUX_EVENT_RESULT) must(madmux_result_of(&event).error);
    if (event.type == MADMUX_EVENT_SIDR_RESPONSE) {
      ibv_ah_attr way{};
      madmux_to_ibv_ah_attr(&event.ah_attr, &way);
      peers_[event.id] = {ibv_create_ah(endpoints_.at(event.id).qp->pd, &way), event.conn.qp_num,
                          event.conn.qkey};
    }
    std::ostringstream text;
    text << madmux_event_name(event.type) << " id=" << event.id << " final=" << +event.is_final
         << " status=" << event.status << " device=" << event.device;
    if (event.type == MADMUX_EVENT_SESSION_FAILED)
      text << " channel=" << event.channel << " cause=" << madmux_event_name(event.cause);
    if (event.type == MADMUX_EVENT_SIDR_RESPONSE) text << " qkey=" << event.conn.qkey;
    text << " data=" << to_hex(event.conn.private_data, event.conn.private_data_len);
    return text.str();
  }

  // ID SOCKET
  std::string give(const Arguments& arguments) {
    int handoff = -1;
    must(madmux_export(context_, id_in(arguments), &handoff));
    sockaddr_un address = unix_address(arguments.at(1));
    Envelope envelope;
    envelope.message.msg_name = &address;
    envelope.message.msg_namelen = sizeof address;
    cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
    header->cmsg_len = CMSG_LEN(sizeof handoff);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &handoff, sizeof handoff);
    const bool sent = ::sendmsg(socket_, &envelope.message, 0) == 0;
    ::close(handoff);
    return sent ? "ok" : "error: nobody is at that socket";
  }

  std::string take(const Arguments&) {
    Envelope envelope;
    if (::recvmsg(socket_, &envelope.message, MSG_DONTWAIT) != 0 || !CMSG_FIRSTHDR(&envelope.message))
      return "error: nothing was given";
    int handoff = -1;
    memcpy(&handoff, CMSG_DATA(CMSG_FIRSTHDR(&envelope.message)), sizeof handoff);
    madmux_id id = 0;
    const int result = madmux_import(context_, handoff, &id);
    ::close(handoff);
    must(result);
    return std::to_string(id);
  }

  // ID DATA
  std::string send(const Arguments& arguments) {
    const endpoint& from = endpoints_.at(id_in(arguments));
    const Bytes data = from_hex(arguments, 1, MESSAGE_MAX);
    if (from.qp->qp_type == IBV_QPT_UD) return send_datagram(from, peers_.at(id_in(arguments)), data);
    send_message(&from, data.data(), data.size());
    return "ok";
  }

  static std::string send_datagram(const endpoint& from, const DatagramPeer& to, const Bytes& data) {
    if (!to.handle) return "error: libibverbs refused the address";
    std::copy(data.begin(), data.end(), from.memory->out);
    ibv_sge piece{reinterpret_cast<uintptr_t>(from.memory->out), static_cast<uint32_t>(data.size()),
                  from.mr->lkey};
    ibv_send_wr request{}, *refused = nullptr;
    request.sg_list = &piece;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND_WITH_IMM;
    request.imm_data = htobe32(from.qp->qp_num);  // where udaddy sends its answer
    request.wr.ud = {to.handle, to.qp_num, to.qkey};
    if (ibv_post_send(from.qp, &request, &refused) != 0) return "error: libibverbs refused the send";
    ibv_wc completion{};
    wait_for_completion(from.qp->send_cq, -1, &completion);
    return "ok";
  }

  // ID: answers "none" if an event comes first.
  std::string receive(const Arguments& arguments) {
    const madmux_id id = id_in(arguments);
    const endpoint& at = endpoints_.at(id);
    const bool is_datagram = at.qp->qp_type == IBV_QPT_UD;
    ibv_wc completion{};
    if (!wait_for_completion(at.qp->recv_cq, madmux_fd(context_), &completion)) return "none";
    if (is_datagram && !peers_.contains(id)) {
      struct madmux_qp_attr attr {};
      must(madmux_get_qp_attr(context_, id, MADMUX_QPS_INIT, &attr));
      auto* header = reinterpret_cast<ibv_grh*>(at.memory->in);
      peers_[id] = {ibv_create_ah_from_wc(at.qp->pd, &completion, header, attr.port_num), completion.src_qp,
                    attr.qkey};
    }
    const size_t start = is_datagram ? kGrhSize : 0;
    std::string data = to_hex(at.memory->in + start, completion.byte_len - start);
    post_receive(&at);
    return data;
  }

  int socket_;
  madmux_context* context_ = nullptr;
  std::map<std::string, ibv_pd*> domains_;
  std::map<madmux_id, endpoint> endpoints_;
  std::map<madmux_id, DatagramPeer> peers_;
};

}  // namespace

int main(int argc, char** argv) {
  Puppet puppet(argc > 1 ? argv[1] : "");
  std::cout << "ready" << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string name;
    Arguments arguments;
    words >> name;
    for (std::string word; words >> word;) arguments.push_back(word);
    try {
      std::cout << puppet.run(name, arguments) << std::endl;
    } catch (const std::exception& error) {
      std::cout << "error: " << error.what() << std::endl;
    }
  }
}
