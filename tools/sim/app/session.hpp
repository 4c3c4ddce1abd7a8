#pragma once

// One script's IDs on the subject's CM. They have no queue pairs, and end with the session.
//
// The script sends lines of the form VERB NAME=VALUE..., and each gets "ok", "ok id=N" or "error TEXT".
// An event is a line too: its name without RDMA_CM_EVENT_, then id=N status=N and its parameters.

#include <rdma/rdma_cma.h>

#include <map>
#include <memory>
#include <string>

#include "src/base/unique_fd.hpp"

namespace madmux::app {

// Throws std::runtime_error unless both are numeric.
sockaddr_storage parse_address(const std::string& host, const std::string& port);

class Session {
 public:
  using Values = std::map<std::string, std::string>;

  Session(UniqueFd socket, std::string own_address);
  void run();  // until the script hangs up

 private:
  struct Id {
    std::unique_ptr<rdma_cm_id, decltype(&rdma_destroy_id)> id;
    Values connect{};  // what to connect with, once the route is resolved
  };
  using Ids = std::map<std::string, Id>;

  bool read_calls();
  std::string answer(const std::string& line);
  std::string open(const std::string& verb, const Values& values);
  Ids::iterator adopt(rdma_cm_id* id);
  void take_event();
  void write_line(const std::string& line) const;

  UniqueFd socket_;
  std::string own_address_, partial_;
  std::unique_ptr<rdma_event_channel, decltype(&rdma_destroy_event_channel)> channel_;
  Ids ids_;  // by the number that the script knows
  unsigned ids_made_ = 0;
};

}  // namespace madmux::app
