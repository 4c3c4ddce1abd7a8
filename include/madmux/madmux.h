/* libmadmux: RDMA connections through madmuxd.
 *
 * The daemon runs the connection manager; this library is a thin client of it. The caller creates its own
 * libibverbs QPs, and <madmux/verbs.h> moves them through their states.
 *
 *   connecting:  create, resolve, [QP to INIT], connect, EVENT_RESPONSE, [QP to RTR, RTS], establish,
 *                EVENT_ESTABLISHED, ..., disconnect, EVENT_DISCONNECTED, destroy
 *   listening:   create, bind, listen, EVENT_REQUEST (with a new ID), [QP to INIT, RTR, RTS], accept,
 *                EVENT_ESTABLISHED, ..., EVENT_DISCONNECTED, destroy
 *
 * Unless it says otherwise, a call returns 0 or a negative enum madmux_error, and waits for the daemon and
 * not for the peer. One that has timed out may still be carried out, and cause its events. The library starts
 * no thread, prints nothing, never aborts and never raises SIGPIPE. Any thread may use a context at any time,
 * until madmux_close(). With MADMUX_NONBLOCK no call waits at all: see "Without waiting".
 *
 * Numbers are in host order, except inside a sockaddr, a GID or a MAD. Set reserved fields to zero. */
#ifndef MADMUX_MADMUX_H
#define MADMUX_MADMUX_H

#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

enum madmux_error {
  MADMUX_E_INVALID = -1,       /* a bad argument */
  MADMUX_E_NO_DAEMON = -2,     /* no daemon is running, or it has not come back in time */
  MADMUX_E_VERSION = -3,       /* the daemon speaks another version of the socket protocol */
  MADMUX_E_AMBIGUOUS = -4,     /* several daemons are running, and none was chosen */
  MADMUX_E_DENIED = -5,        /* by the socket's mode or by policy, or a privileged port */
  MADMUX_E_LIMIT = -6,         /* a quota or limit of the daemon is used up */
  MADMUX_E_AGAIN = -7,         /* no event came in time; or, with MADMUX_NONBLOCK, read events first */
  MADMUX_E_INTERRUPTED = -8,   /* a signal handler ran during the wait for an event */
  MADMUX_E_UNKNOWN_ID = -9,    /* this context does not own that ID */
  MADMUX_E_STATE = -10,        /* the call does not fit the ID's state */
  MADMUX_E_IN_USE = -11,       /* the port, service ID or GID is taken, or another user has that QP number */
  MADMUX_E_NO_ADDRESS = -12,   /* no port of the daemon has that local address */
  MADMUX_E_NO_ROUTE = -13,     /* the host has no route to that destination */
  MADMUX_E_NO_DEVICE = -14,    /* the daemon serves no such port, or none on the route */
  MADMUX_E_NEED_PATH = -15,    /* InfiniBand without rdma_ucm, or an IP address without IPoIB */
  MADMUX_E_TOO_LONG = -16,     /* more private data or reject information than the message holds */
  MADMUX_E_FORKED = -17,       /* the context belongs to the parent process */
  MADMUX_E_TAKEN = -18,        /* the hand-off was already imported, or has expired */
  MADMUX_E_WRONG_DAEMON = -19, /* the hand-off comes from another daemon than this context's */
  MADMUX_E_LOST = -20,         /* the daemon has forgotten this context: close it and open another */
  MADMUX_E_SYSTEM = -21,       /* a system call or an allocation failed; errno says why */
  MADMUX_E_PROTOCOL = -22,     /* the daemon's reply made no sense */
  MADMUX_E_FAMILY = -23,       /* an address is neither AF_INET nor AF_INET6, or the two differ */
  MADMUX_E_REFUSED = -24,      /* the router dropped the MAD; `madmuxctl stats` counts the reason */
  MADMUX_E_ALREADY = -25,      /* madmux_establish() on a connection that is established */
  MADMUX_E_WILDCARD = -26, /* MADMUX_OPT_EXCLUSIVE: the port is taken, and one of the binds is a wildcard */
  MADMUX_E_NAMESPACE = -27 /* the address is in another network namespace than the daemon's */
};

/* The cause and the remedy, as a static string. For MADMUX_E_DENIED, those of this thread's last denial. */
const char* madmux_strerror(int error);
/* The nearest positive errno value. */
int madmux_errno(int error);
/* The library's version, such as "0.2.0". */
const char* madmux_version(void);

/* ---- Contexts ---- */

/* One link to one daemon, with one queue of events. It owns IDs, which end when it is closed or its process
 * dies: the daemon then tells their peers. It lasts across a restart of the daemon, and loses nothing: calls
 * wait for the next run.
 *
 * In the child of a fork() an inherited context is inert: it keeps nothing alive, calls on it give
 * MADMUX_E_FORKED, and madmux_close() only frees it. Pass IDs to a child with madmux_export(). */
typedef struct madmux_context madmux_context;

/* Zero or NULL chooses the default. With neither `instance` nor `device`, exactly one daemon must be running.
 */
struct madmux_options {
  const char* runtime_dir; /* default: $MADMUX_RUNTIME_DIR, or else /run/madmux */
  const char* instance;    /* the daemon whose socket is RUNTIME_DIR/INSTANCE.cm; default: $MADMUX_INSTANCE */
  const char* device;      /* the daemon that holds this device; default: $MADMUX_DEVICE */
  int timeout_ms; /* how long a call waits for a daemon that is stalled or restarting; default 30000 */
  uint32_t flags; /* 0 or MADMUX_NONBLOCK */
  uint32_t reserved[6];
};

#define MADMUX_NONBLOCK 1U

/* `options` may be NULL. Fails at once if no daemon is running. */
int madmux_open(const struct madmux_options* options, madmux_context** context);
/* Ends every ID that the context owns, and frees it. NULL is allowed. */
void madmux_close(madmux_context* context);
/* A descriptor for poll, select or epoll; do not read or close it. It is readable while an event is waiting,
 * and now and then without one. It stays the same for the life of the
 * context. */
int madmux_fd(const madmux_context* context);

/* ---- Ports ---- */

#define MADMUX_NAME_MAX 64

struct madmux_gid {
  uint8_t raw[16];
};

enum madmux_link_layer { MADMUX_LINK_ETHERNET, MADMUX_LINK_INFINIBAND };

struct madmux_port {
  char device[MADMUX_NAME_MAX]; /* as ibv_get_device_name() gives it */
  uint64_t node_guid;           /* be64toh(ibv_get_device_guid()) */
  uint32_t gid_count;
  uint16_t lid;
  uint8_t port_num;
  uint8_t link_layer; /* enum madmux_link_layer */
  uint8_t usable;     /* the daemon holds the port now, or reaches it through the kernel's CM */
  uint8_t active;     /* its link is up */
  uint8_t simulated;  /* it has no verbs device, and every address counts as present */
  uint8_t by_kernel;  /* connections on it are made by the kernel's CM; it has no guests or raw endpoints */
  uint8_t iwarp;      /* it has no UD, and the kernel moves its QPs */
  uint8_t reserved[3];
};

struct madmux_gid_entry {
  struct madmux_gid gid;
  char netdev[16];
  uint8_t gid_index;    /* in the port's GID table */
  uint8_t roce_version; /* 1 or 2; 0 on InfiniBand */
  uint8_t reserved[6];
};

/* Count `index` up from 0 until MADMUX_E_NO_DEVICE. Ports keep their index; later ones come at the end. */
int madmux_get_port(madmux_context* context, unsigned index, struct madmux_port* port);
/* Count `index` up from 0 until MADMUX_E_NO_ADDRESS. */
int madmux_get_gid(madmux_context* context, unsigned port_index, unsigned index,
                   struct madmux_gid_entry* entry);

/* ---- IDs ---- */

/* Names a listener, a connection, a SIDR exchange, a session or a raw endpoint. It is never 0, is never
 * reused, and stays the same across hand-offs and daemon restarts. */
typedef uint64_t madmux_id;

/* The values of the IP spaces are librdmacm's. */
enum madmux_port_space {
  MADMUX_PS_SERVICE = 0, /* a plain 64-bit service ID: addresses are GIDs, and there is no IP header */
  MADMUX_PS_IPOIB = 0x0002,
  MADMUX_PS_TCP = 0x0106,
  MADMUX_PS_UDP = 0x0111,
  MADMUX_PS_IB = 0x013f
};

/* The values are libibverbs'. A UD ID connects and accepts by SIDR. */
enum madmux_qp_type {
  MADMUX_QP_DEFAULT = 0, /* UD in the UDP and IPoIB spaces, or else RC; a listener in another space than
                            TCP, UDP and IPoIB then takes every type */
  MADMUX_QP_RC = 2,
  MADMUX_QP_UC = 3,
  MADMUX_QP_UD = 4,
  MADMUX_QP_XRC_SEND = 9,
  MADMUX_QP_XRC_RECV = 10
};

/* `user_data` comes back in the ID's events. */
int madmux_create(madmux_context* context, enum madmux_port_space space, enum madmux_qp_type qp_type,
                  uint64_t user_data, madmux_id* id);
/* Frees an ID in any state, with its waiting events. The daemon tells the peer, with retries. A listener
 * takes with it the requests whose event was not yet read, and a session its channels. */
int madmux_destroy(madmux_context* context, madmux_id id);

/* A request inherits its listener's options but TOS and ACK_TIMEOUT, and a channel its session's. */
enum madmux_option {
  MADMUX_OPT_USER_DATA,      /* also applies to events that are already waiting */
  MADMUX_OPT_REUSEADDR,      /* 0 or 1, before bind: one user's IDs may share a port while none listens */
  MADMUX_OPT_AFONLY,         /* 0 or 1, before listen: [::] does not cover IPv4. Default 0 */
  MADMUX_OPT_EXCLUSIVE,      /* 0 or 1, before bind: as in Linux, a wildcard and a narrower bind conflict */
  MADMUX_OPT_TOS,            /* 0 to 255: the traffic class, which gives the SL. Default: the port's */
  MADMUX_OPT_ACK_TIMEOUT,    /* 0 to 31: the QP's timeout, 4.096 us x 2^value. Default: from the path */
  MADMUX_OPT_CM_TIMEOUT,     /* 8 to 24, before connect: a fixed wait for each CM reply. Default: adaptive */
  MADMUX_OPT_CM_RETRIES,     /* 0 to 15, before connect. Default 15 */
  MADMUX_OPT_TIMEWAIT_EVENT, /* 0 or 1: report MADMUX_EVENT_TIMEWAIT_EXIT */
  MADMUX_OPT_MANUAL_DREP, /* 0 or 1: as in Linux, a peer's DREQ is answered only by disconnect or destroy */
  MADMUX_OPT_KEEP_ADDRESS /* 0 or 1: as in Linux, the ID outlasts any absence of its address */
};
int madmux_set_option(madmux_context* context, madmux_id id, enum madmux_option option, uint64_t value);

/* ---- Addresses ---- */

/* In MADMUX_PS_SERVICE an address is a GID (as AF_INET6, or AF_INET for ::ffff:a.b.c.d) and its port is
 * unused. */
union madmux_address {
  struct sockaddr sa; /* AF_UNSPEC if there is none */
  struct sockaddr_in in;
  struct sockaddr_in6 in6;
};

struct madmux_bind_params {
  const struct sockaddr* local; /* address and port. A wildcard or NULL covers every port of the daemon, later
                                   ones too. Port 0 picks a free one, which madmux_query() gives */
  const struct sockaddr*
      remote;          /* NULL, or the only peer address that a listener takes; its port is unused */
  uint64_t service_id; /* MADMUX_PS_SERVICE only */
  uint64_t reserved[2];
};

/* Takes a port or service ID. A port below 1024 (without --kernel-cm: below
 * net.ipv4.ip_unprivileged_port_start) needs a context that was opened as root or with CAP_NET_BIND_SERVICE.
 * Binds of different users may not overlap. One user's may, if they are narrowed differently; a request then
 * goes to the most specific listener: remote and local, then remote, then local, then one family's wildcard,
 * then the wildcard. */
int madmux_bind(madmux_context* context, madmux_id id, const struct madmux_bind_params* params);
/* Binds to 0.0.0.0 and a free port if need be. `backlog` bounds the requests whose event is not yet read (0
 * means 1024, and the most is 16384); further ones are dropped, so that their senders retry. Calling it again
 * changes the backlog.
 */
int madmux_listen(madmux_context* context, madmux_id id, unsigned backlog);

/* The fields of a path record, seen from this end. */
struct madmux_path {
  struct madmux_gid sgid, dgid;
  uint32_t flow_label;
  uint16_t slid, dlid; /* InfiniBand only */
  uint16_t pkey;
  uint16_t pkey_index;
  uint8_t sl;
  uint8_t mtu; /* enum ibv_mtu */
  uint8_t rate;
  uint8_t packet_lifetime;
  uint8_t hop_limit;
  uint8_t traffic_class;
  uint8_t reserved[6];
};

struct madmux_resolve_params {
  const struct sockaddr* destination; /* a wildcard or loopback address means this host */
  const struct sockaddr* source;      /* NULL or a wildcard: the bound address, or else the routing table's */
  uint64_t service_id;                /* MADMUX_PS_SERVICE only */
  const char* device;                 /* NULL for any */
  const struct madmux_path* path; /* NULL: on InfiniBand, the subnet administrator is asked. Its GIDs choose
                                     the port and the peer */
  uint8_t port_num;               /* 0 for any */
  uint8_t reserved[15];
};

/* Chooses the device, port, source address and path. IDs share a source port only once all are in use. It is
 * done when it returns, has no event and on Ethernet sends nothing, so a peer that is down shows only as
 * MADMUX_EVENT_UNREACHABLE after connect. */
int madmux_resolve(madmux_context* context, madmux_id id, const struct madmux_resolve_params* params);

/* ---- Connections ---- */

/* The room for the caller's private data. In MADMUX_PS_SERVICE a REQ and a SIDR_REQ hold 36 bytes more. */
#define MADMUX_REQ_PRIVATE_DATA 56
#define MADMUX_SIDR_REQ_PRIVATE_DATA 180
#define MADMUX_REP_PRIVATE_DATA 196
#define MADMUX_SIDR_REP_PRIVATE_DATA 136
#define MADMUX_REJ_PRIVATE_DATA 148
#define MADMUX_MAX_PRIVATE_DATA 224
#define MADMUX_MAX_REJECT_INFO 72

/* What one end tells the other. In what is received, the two read depths are already swapped to this end's
 * view, as in librdmacm, and the private data is the message's whole area, since the wire has no length. */
struct madmux_conn_params {
  uint32_t qp_num;
  uint32_t qkey;          /* UD. In accept, 0 means the RDMA CM's 0x01234567 */
  uint32_t ece_vendor_id; /* enhanced connection establishment; 0 for none */
  uint32_t ece_options;
  uint8_t responder_resources;
  uint8_t initiator_depth;
  uint8_t flow_control;
  uint8_t retry_count;     /* connect only; more than 7 counts as 7 */
  uint8_t rnr_retry_count; /* likewise capped */
  uint8_t srq;
  uint8_t private_data_len;
  uint8_t reserved;
  uint8_t private_data[MADMUX_MAX_PRIVATE_DATA];
};

struct madmux_reject_params {
  uint16_t reason; /* 0 means 28, consumer defined. 4, timeout, is invalid.
                      For SIDR it is the status, and 0 means 2, rejected */
  uint8_t info_len;
  uint8_t private_data_len;
  uint8_t info[MADMUX_MAX_REJECT_INFO]; /* the additional reject information (ARI) */
  uint8_t private_data[MADMUX_REJ_PRIVATE_DATA];
};

/* Sends a REQ, or for UD a SIDR_REQ, from a resolved ID. */
int madmux_connect(madmux_context* context, madmux_id id, const struct madmux_conn_params* params);
/* Answers a request with a REP, or for UD a SIDR_REP (after which the ID gets MADMUX_EVENT_CLOSED). */
int madmux_accept(madmux_context* context, madmux_id id, const struct madmux_conn_params* params);
/* Refuses a request or a response; the ID then gets MADMUX_EVENT_CLOSED. `params` may be NULL. */
int madmux_reject(madmux_context* context, madmux_id id, const struct madmux_reject_params* params);
/* After MADMUX_EVENT_RESPONSE, once the QP is ready: sends the RTU. After accept: says that data has arrived,
 * so the RTU need not be waited for. MADMUX_EVENT_ESTABLISHED follows either way. For a session, see below.
 */
int madmux_establish(madmux_context* context, madmux_id id);
/* Sends a DREQ; MADMUX_EVENT_DISCONNECTED follows. It is harmless on a connection that is closing or has
 * closed. The caller moves its QP to the error state. */
int madmux_disconnect(madmux_context* context, madmux_id id);

enum madmux_state {
  MADMUX_STATE_IDLE,
  MADMUX_STATE_BOUND,
  MADMUX_STATE_LISTENING,
  MADMUX_STATE_RESOLVED,
  MADMUX_STATE_CONNECTING,    /* waiting for the REP or SIDR_REP */
  MADMUX_STATE_RESPONDED,     /* waiting for madmux_establish() */
  MADMUX_STATE_REQUESTED,     /* waiting for madmux_accept() */
  MADMUX_STATE_ACCEPTED,      /* waiting for the RTU */
  MADMUX_STATE_ESTABLISHED,   /* also a session that is up, and a raw endpoint */
  MADMUX_STATE_DISCONNECTING, /* waiting for the DREP */
  MADMUX_STATE_PEER_CLOSED,   /* MADMUX_OPT_MANUAL_DREP: waiting for madmux_disconnect() */
  MADMUX_STATE_TIMEWAIT,
  MADMUX_STATE_CLOSED
};

enum madmux_kind { MADMUX_KIND_CONNECTION, MADMUX_KIND_LISTENER, MADMUX_KIND_SESSION, MADMUX_KIND_RAW };

struct madmux_info {
  struct madmux_port port; /* all zero until the ID is tied to a port */
  uint64_t service_id;     /* that is listened on, or asked for */
  uint64_t peer_guid;
  uint64_t user_data;
  madmux_id session; /* of a channel */
  union madmux_address local, remote;
  struct madmux_path path;        /* once resolved or requested; a bound address gives only sgid and pkey */
  struct madmux_conn_params peer; /* from the peer's request or response */
  uint32_t qp_num;                /* this end's, from connect or accept */
  uint32_t channel_count;         /* of a session, including closed ones that are not yet destroyed */
  uint16_t port_space;            /* enum madmux_port_space */
  uint8_t qp_type;                /* enum madmux_qp_type */
  uint8_t kind;                   /* enum madmux_kind */
  uint8_t state;                  /* enum madmux_state */
  uint8_t gid_index;              /* of path.sgid in the port's GID table */
  uint8_t passive;                /* the peer asked */
  uint8_t reserved[17];
};

int madmux_query(madmux_context* context, madmux_id id, struct madmux_info* info);

/* ---- QP attributes ---- */

enum madmux_qp_state { MADMUX_QPS_INIT = 1, MADMUX_QPS_RTR = 2, MADMUX_QPS_RTS = 3 }; /* as in libibverbs */

/* The fields of struct ibv_ah_attr. */
struct madmux_ah_attr {
  struct madmux_gid dgid;
  uint32_t flow_label;
  uint16_t dlid;
  uint8_t sgid_index, hop_limit, traffic_class, sl, src_path_bits, static_rate, is_global, port_num;
  uint8_t reserved[2];
};

/* The fields of struct ibv_qp_attr that the CM decides. */
struct madmux_qp_attr {
  uint32_t mask; /* enum ibv_qp_attr_mask: which fields are set */
  uint32_t qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags;
  struct madmux_ah_attr ah_attr;
  uint16_t pkey_index;
  uint8_t qp_state, path_mtu, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt,
      rnr_retry;
  uint8_t reserved[5];
};

/* INIT is known once the ID is tied to a port; RTR and RTS once the peer's request or response has come; none
 * once a connection is closing. Ask for INIT again before RTR: the access flags are known only then. Before
 * accept, the read depths are the request's; a caller that accepts with smaller ones sets those in the QP.
 */
int madmux_get_qp_attr(madmux_context* context, madmux_id id, enum madmux_qp_state state,
                       struct madmux_qp_attr* attr);

/* ---- Events ---- */

enum madmux_event_type {
  MADMUX_EVENT_REQUEST = 1,      /* `id` is new and came to `listener`; `conn` is the peer's */
  MADMUX_EVENT_RESPONSE,         /* the REP came, with `conn`: ready the QP, then establish (or reject) */
  MADMUX_EVENT_ESTABLISHED,      /* the connection is up */
  MADMUX_EVENT_REJECTED,         /* `status` is the REJ's reason or the SIDR status; see `info` and `conn` */
  MADMUX_EVENT_UNREACHABLE,      /* the peer did not answer the REQ, REP or SIDR_REQ, or gave up waiting; or,
                                    with ENOBUFS, an accepted request found its context at a limit; with
                                    EPERM, the QP is another user's (only through the kernel's CM); with
                                    EMSGSIZE, the peer's answer has more private data than `conn` holds */
  MADMUX_EVENT_DISCONNECTED,     /* by either end; `status` is ETIMEDOUT if our DREQ had no answer */
  MADMUX_EVENT_TIMEWAIT_EXIT,    /* MADMUX_OPT_TIMEWAIT_EVENT: the QP number may be used again */
  MADMUX_EVENT_SIDR_RESPONSE,    /* `conn` has the QP number, Q_Key and private data, and `ah_attr` the way */
  MADMUX_EVENT_CLOSED,           /* this end finished it: by reject, by a SIDR accept, or to undo a session */
  MADMUX_EVENT_ADDRESS_GONE,     /* the ID's local address has been off its port for 30 s */
  MADMUX_EVENT_DEVICE_GONE,      /* the ID's port left the daemon */
  MADMUX_EVENT_SESSION_RESPONSE, /* every new channel has its REP: ready their QPs, then establish */
  MADMUX_EVENT_SESSION_UP,       /* every new channel is established */
  MADMUX_EVENT_SESSION_FAILED, /* `channel` failed for `cause`; `status`, `info` and `conn` are as for that */
  MADMUX_EVENT_MAD,            /* for a raw endpoint: see `datagram` */
  MADMUX_EVENT_ADDRESS_CHANGED, /* MADMUX_OPT_KEEP_ADDRESS: the ID's bond has another MAC; the ID goes on */
  MADMUX_EVENT_RESULT = 64      /* a call that returned MADMUX_PENDING has ended: see madmux_result_of() */
};

/* A MAD with its addresses. `lid` and `sl` are the peer's, and matter on InfiniBand only. */
struct madmux_datagram {
  struct madmux_gid source, destination;
  uint16_t lid;
  uint8_t sl;
  uint8_t reserved[5];
  uint8_t mad[256];
};

struct madmux_event {
  madmux_id id;
  uint64_t user_data; /* the ID's; a request starts with its listener's */
  madmux_id listener; /* REQUEST */
  madmux_id channel;  /* SESSION_FAILED */
  uint32_t status;
  uint32_t channel_index; /* SESSION_FAILED: the channel's place in the call that added it */
  uint8_t type;           /* enum madmux_event_type */
  uint8_t is_final;       /* the ID's last event. Every ID that ends gets exactly one; then destroy it */
  uint8_t cause;          /* SESSION_FAILED: an enum madmux_event_type */
  uint8_t port_num;       /* with `device`: where the ID is */
  uint8_t info_len;
  uint8_t reserved[3];
  char device[MADMUX_NAME_MAX];
  uint8_t info[MADMUX_MAX_REJECT_INFO]; /* additional information of a REJ or SIDR_REP */
  struct madmux_conn_params conn;
  struct madmux_ah_attr ah_attr;
  struct madmux_datagram datagram;
};

/* Takes the oldest event, but new requests last. A request that ends before it is read is never shown.
 * `timeout_ms` is 0 never to wait, not even for the daemon, or -1 to wait without limit. The daemon keeps an
 * event until it is taken, so none is lost however late it is read. A restart of the
 * daemon only delays events. */
int madmux_get_event(madmux_context* context, struct madmux_event* event, int timeout_ms);
/* "request", "established" and so on, as a static string. */
const char* madmux_event_name(int type);

/* ---- Without waiting ---- */

/* In a context opened with MADMUX_NONBLOCK, a call that needs the daemon's answer returns MADMUX_PENDING, and
 * exactly one MADMUX_EVENT_RESULT follows, with the call's `id` and that ID's `user_data`. The call has
 * copied its arguments, and writes to none of them. Calls are carried out in the order in which they were
 * made, so the next need not wait for a result; they also outlast a restart of the daemon.
 *
 * - madmux_open() and madmux_adopt() set `*context` also when they return MADMUX_PENDING.
 * - madmux_create() and madmux_destroy() are never pending. No event or result follows for a destroyed ID.
 * - madmux_query() and madmux_get_qp_attr() are not pending right after madmux_resolve()'s result,
 *   MADMUX_EVENT_REQUEST or MADMUX_EVENT_RESPONSE. If they, madmux_get_port(), madmux_get_gid() or
 *   madmux_session_channel() are, repeat the call when its result has come, before the next
 *   madmux_get_event().
 * - MADMUX_E_AGAIN says that too many calls are under way, or from madmux_create(), that madmux_open() is.
 * - While events are waiting, calls are gathered, and leave when madmux_get_event() has given the last. */
#define MADMUX_PENDING 1

enum madmux_call {
  MADMUX_CALL_OPEN = 1,
  MADMUX_CALL_GET_PORT,
  MADMUX_CALL_GET_GID,
  MADMUX_CALL_SET_OPTION,
  MADMUX_CALL_BIND,
  MADMUX_CALL_LISTEN,
  MADMUX_CALL_RESOLVE,
  MADMUX_CALL_CONNECT,
  MADMUX_CALL_ACCEPT,
  MADMUX_CALL_REJECT,
  MADMUX_CALL_ESTABLISH,
  MADMUX_CALL_DISCONNECT,
  MADMUX_CALL_QUERY, /* also madmux_get_qp_attr() */
  MADMUX_CALL_EXPORT,
  MADMUX_CALL_IMPORT,          /* also madmux_adopt(), after MADMUX_CALL_OPEN */
  MADMUX_CALL_SESSION_CONNECT, /* madmux_session_channel() then gives the channels */
  MADMUX_CALL_SESSION_CHANNEL,
  MADMUX_CALL_RAW_CREATE,
  MADMUX_CALL_RAW_REGISTER,
  MADMUX_CALL_RAW_UNREGISTER,
  MADMUX_CALL_RAW_SEND,
  MADMUX_CALL_JOIN
};

struct madmux_result {
  madmux_id new_id; /* IMPORT, SESSION_CHANNEL, RAW_CREATE */
  int call;         /* enum madmux_call */
  int error;        /* what the call would have returned, had it waited */
  int fd;           /* EXPORT: the hand-off, which is the caller's to close. Otherwise -1 */
  uint32_t reserved[3];
};

/* For any other event than MADMUX_EVENT_RESULT, `error` is MADMUX_E_INVALID. */
struct madmux_result madmux_result_of(const struct madmux_event* event);

/* ---- Multicast ---- */

/* What a UD QP needs to send to a group. To receive, attach the QP to `ah_attr.dgid`. */
struct madmux_group {
  struct madmux_ah_attr ah_attr;
  uint32_t qp_num, qkey;
  uint32_t reserved[6];
};

#define MADMUX_JOIN_SEND_ONLY 1U

/* Joins an IPv4 or IPv6 group, for a UD ID that is resolved, or bound to an address. It is done when it
 * returns, and has no event. The host is a member until the ID leaves, or is destroyed or exported. On RoCE
 * that takes a descriptor of the process, unless it is send-only. On InfiniBand it needs IPoIB, and waits for
 * the subnet administrator; attach with `ah_attr.dlid` too. If the group is lost there for 30 s, or changes,
 * the ID ends with MADMUX_EVENT_UNREACHABLE. It can be pending as MADMUX_CALL_QUERY, and then as
 * MADMUX_CALL_JOIN: after each result without an error, repeat it as you would madmux_query(). */
int madmux_join(madmux_context* context, madmux_id id, const struct sockaddr* address, unsigned flags,
                struct madmux_group* group);
/* It also takes back a join that timed out, or was pending as MADMUX_CALL_JOIN. MADMUX_E_NO_ADDRESS if there
 * was no join, or it had come no further than MADMUX_CALL_QUERY. */
int madmux_leave(madmux_context* context, madmux_id id, const struct sockaddr* address);

/* ---- Hand-off ---- */

/* Turns an ID (a request, a connection, a listener with its unread requests, or a whole session) into a
 * close-on-exec descriptor, to pass on by fork() or SCM_RIGHTS. The context stops owning the ID. Its unread
 * and later events travel with it, and a waiting peer gets an MRA. If every copy of the descriptor is closed
 * before an import, the ID is destroyed.
 *
 * Before accept everything moves, since the receiver creates the QP. After accept only CM control moves:
 * libibverbs cannot move a QP, which stays with the process that created it and dies with it. */
int madmux_export(madmux_context* context, madmux_id id, int* fd);
/* Makes `context` the owner. Only the first import succeeds; later ones get MADMUX_E_TAKEN. The caller still
 * closes `fd`. madmux_query() tells what has arrived. */
int madmux_import(madmux_context* context, int fd, madmux_id* id);
/* Opens a context on the daemon that `fd` came from, and imports into it. `options` may be NULL. It works
 * even for a process that cannot open the daemon's socket; that context can then create no ID. */
int madmux_adopt(const struct madmux_options* options, int fd, madmux_context** context, madmux_id* id);

/* ---- Sessions ---- */

#define MADMUX_MAX_CHANNELS 1024

/* Makes a resolved ID a session, and connects `count` channels from its device, port and address: ordinary
 * connections, as the peer sees them. `channels` receives their IDs, for madmux_get_qp_attr() and
 * madmux_query().
 *
 * The session gets MADMUX_EVENT_SESSION_RESPONSE when all have been accepted. The caller readies their QPs
 * and calls madmux_establish() on the session, which gets MADMUX_EVENT_SESSION_UP. If one fails first, all of
 * this call's channels are undone: the session gets MADMUX_EVENT_SESSION_FAILED, which is final unless it has
 * other channels, and each undone channel gets MADMUX_EVENT_CLOSED.
 *
 * Call it again on a session that is up to add channels. Disconnect or destroy a channel to remove it.
 * Disconnect, export or destroy the session to act on all. When its last channel has ended, the session gets
 * MADMUX_EVENT_DISCONNECTED. */
int madmux_session_connect(madmux_context* context, madmux_id session,
                           const struct madmux_conn_params* params, unsigned count, madmux_id* channels);
/* A session's channels, oldest first. Count `index` up from 0 until MADMUX_E_UNKNOWN_ID. */
int madmux_session_channel(madmux_context* context, madmux_id session, unsigned index, madmux_id* channel);

/* ---- Raw mode ---- */

/* For an emulator or a userspace stack that brings its own CM. The endpoint owns whole GIDs on one port,
 * under the same rules as a guest, and receives their MADs as MADMUX_EVENT_MAD. `device` may be NULL and
 * `port_num` 0 for the daemon's first port. madmux_destroy() frees it. */
int madmux_raw_create(madmux_context* context, const char* device, unsigned port_num, uint64_t user_data,
                      madmux_id* id);
int madmux_raw_register(madmux_context* context, madmux_id id, const struct madmux_gid* gid);
int madmux_raw_unregister(madmux_context* context, madmux_id id, const struct madmux_gid* gid);
/* Sends a CM MAD from a registered GID. A REQ or SIDR_REQ goes to `destination`; the rest follow their
 * connection. */
int madmux_raw_send(madmux_context* context, madmux_id id, const struct madmux_datagram* datagram);

#ifdef __cplusplus
}
#endif

#endif /* MADMUX_MADMUX_H */
