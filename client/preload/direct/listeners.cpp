#include "client/preload/direct/listeners.hpp"

#include <fcntl.h>

#include <cstring>

#include "client/preload/direct/parcel.hpp"
#include "client/preload/direct/sparse_array.hpp"

namespace madmux::preload::direct {
namespace {

// Above the numbers that programs pick for dup2().
constexpr int kLowestCarrierFd = 512;

// It outlasts its listener, since another thread may have read an event just before the end.
struct Listener {
  std::atomic<uint64_t> kernel_uid, uid;
  std::atomic<int> carrier;
  Number number;
  bool is_listed;
  Listener* next;
};

constinit SparseArray<Listener, size_t{1} << kNumberBits> listeners;
constinit std::atomic<Listener*> first_listener{nullptr};

// The program may have closed it, and have got the number again.
UniqueFd take_carrier(Listener& listener) {
  const int carrier = listener.carrier.exchange(-1);
  return UniqueFd(carrier >= 0 && is_carrier(carrier) ? carrier : -1);
}

sockaddr_in6 without_port(const sockaddr_in6& address) {
  sockaddr_in6 bare{};
  bare.sin6_family = address.sin6_family;
  // A sockaddr_in has its address in this place.
  address.sin6_family == AF_INET ? void(bare.sin6_flowinfo = address.sin6_flowinfo)
                                 : void(bare.sin6_addr = address.sin6_addr);
  return bare;
}

// The higher, the likelier it is that the kernel gave a request for `asked` to this listener.
int fitness(int channel, const Listener& listener, const LocalEnd& asked) {
  LocalEnd bound;
  if (!has_role(listener.number, Role::Listener) || query_local_end(channel, listener.number, bound) != 0)
    return 0;
  const sockaddr_in6 has = without_port(bound.address), wanted = without_port(asked.address);
  const bool is_wildcard = has.sin6_flowinfo == 0 && IN6_IS_ADDR_UNSPECIFIED(&has.sin6_addr);
  const int by_address = std::memcmp(&has, &wanted, sizeof has) == 0 ? 3
                         : is_wildcard ? 1 + (has.sin6_family == wanted.sin6_family)
                                       : 0;
  return 1 + by_address + (bound.service == asked.service ? 4 : 0);
}

bool fetch_from_carrier(int channel, const Listener& listener, Number request) {
  const int carrier = listener.carrier;
  return carrier >= 0 && migrate_id(carrier, channel, request) == 0;
}

const Listener* listener_of(int channel, const Event& request) {
  const Listener* best = nullptr;
  size_t namesakes = 0;
  for (const Listener* one = first_listener; one; one = one->next) {
    if (one->kernel_uid != request.uid) continue;
    if (fetch_from_carrier(channel, *one, request.id)) return one;
    best = one;
    ++namesakes;
  }
  LocalEnd asked;
  if (namesakes < 2 || query_local_end(channel, request.id, asked) != 0) return best;
  int best_fitness = -1;
  for (const Listener* one = first_listener; one; one = one->next) {
    const int its_fitness = one->kernel_uid == request.uid ? fitness(channel, *one, asked) : -1;
    if (its_fitness <= best_fitness) continue;
    best = one;
    best_fitness = its_fitness;
  }
  return best;
}

}  // namespace

bool add_listener(Number listener, uint64_t kernel_uid, UniqueFd carrier) {
  Listener* entry = listeners.make(listener);
  if (!entry) return false;
  // An earlier listener of this number still has its carrier if its channel was closed under it.
  entry->is_listed ? take_carrier(*entry).reset() : void(entry->carrier = -1);
  if (carrier) {
    const int high = ::fcntl(carrier.get(), F_DUPFD_CLOEXEC, kLowestCarrierFd);
    entry->carrier = high >= 0 ? high : carrier.release();
  }
  IdRecord& record = *find_record(listener);
  entry->uid = record.uid;
  entry->kernel_uid = kernel_uid;
  record.role = Role::Listener;
  if (entry->is_listed) return true;
  entry->is_listed = true;
  entry->number = listener;
  entry->next = first_listener;
  while (!first_listener.compare_exchange_weak(entry->next, entry)) {
  }
  return true;
}

UniqueFd remove_listener(Number listener) {
  find_record(listener)->role = Role::Other;
  return take_carrier(*listeners.find(listener));
}

uint64_t kernel_uid_of(Number listener) { return listeners.find(listener)->kernel_uid; }

int carrier_of(Number listener) { return listeners.find(listener)->carrier; }

void translate_listener_event(int channel, Event& event) {
  const Listener* listener = nullptr;
  if (is_request(event)) {
    listener = listener_of(channel, event);
  } else if (has_role(event.id, Role::Listener)) {
    listener = listeners.find(event.id);
  }
  if (listener && listener->kernel_uid == event.uid) event.uid = listener->uid;
}

}  // namespace madmux::preload::direct
