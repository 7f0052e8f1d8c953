// The state that the programs share with the worker. layout.go has the same
// structures, and a test holds the two together.

#define MAX_FLOWS 262144
#define MAX_SLOTS 1024
#define EVENTS_SIZE (2 << 20)

#define MILLISECOND 1000000ULL
#define SECOND (1000 * MILLISECOND)

// An IPv4 address is mapped into IPv6.
struct ip {
	__be32 words[4];
};

// A tuple names a packet that comes to a front, from a client or a backend.
struct tuple {
	struct ip peer, front;
	__be16 peer_port, front_port;
	__u8 protocol, pad[3];
};

struct endpoint {
	struct ip ip;
	__be16 port;
	__u8 protocol, pad;
};

// A front is an address that clients connect to, and that backends see as the source.
struct front {
	__u64 until; // no new flows after this time
	__u32 link;
	__u16 first_port, ports; // the source ports to choose from
	__u32 mtu; // of the link
	__u8 floating, pad[3];
};

enum { CLIENT, BACKEND };

// A side is what one end of a flow has sent through this node.
struct side {
	__u64 bytes;
	__u32 acked; // valid if heard
	__u8 heard, fin;
	__u16 segments; // acknowledgements, as a sign of life; wraps around
};

struct flow {
	struct ip backend;
	__be16 backend_port, source_port;
	__u32 id;   // tells apart the flows that use one tuple in turn
	__u64 seen; // the last packet; 0 in a copy that has had none
	struct side sides[2];
	__u32 link; // where the client's packets come in, if known
	__u8 answered, closed, pad[2];
};

// A reply leads from a backend's packet to its flow.
struct reply {
	struct ip client;
	__be16 client_port, front_port;
	__u32 id;
};

struct slot {
	struct ip ip;
	__be16 port;
	__u16 weight; // only by_source uses it
};

// A service is the choice of backends for one listener. With no slot, new
// clients go to the proxy.
struct service {
	__u64 idle; // of a UDP session
	__u32 turn;
	__u16 count;
	__u8 by_source, pad;
	struct slot slots[MAX_SLOTS];
};

enum { OPENED = 1, ESTABLISHED, CLOSED, REFUSED, OVERDUE, OVERSIZE };

struct event {
	struct tuple tuple;
	struct flow flow;
	__u32 kind;
	// OVERSIZE: the side that has sent the datagram, whose payload follows.
	__u16 from, length;
};

struct fragment {
	struct ip source, front;
	__u32 id;
};

struct target {
	struct ip ip;
	__u32 link;
};

#define MAP(name, kind, key_type, value_type, size, flags) \
	struct {                                           \
		__uint(type, kind);                        \
		__type(key, key_type);                     \
		__type(value, value_type);                 \
		__uint(max_entries, size);                 \
		__uint(map_flags, flags);                  \
	} name SEC(".maps")
#define HASH(name, key, value, size) MAP(name, BPF_MAP_TYPE_HASH, key, value, size, BPF_F_NO_PREALLOC)
#define CACHE(name, key, value, size) MAP(name, BPF_MAP_TYPE_LRU_HASH, key, value, size, 0)

HASH(fronts, struct ip, struct front, 4096);
HASH(services, struct endpoint, struct service, 4096);
// Each backend's count of connects in a row that it has not answered.
HASH(backends, struct endpoint, __u32, 32768);
// The interface towards each backend, and loopback for the host's own addresses.
HASH(routes, struct ip, __u32, 32768);
// These two evict nothing: when they are full, new clients go to the proxy.
HASH(flows, struct tuple, struct flow, MAX_FLOWS);
HASH(replies, struct tuple, struct reply, MAX_FLOWS);
// Tuples that have no flow. TCP: when the host first tried to reset it. UDP: when
// the proxy last got a datagram of it.
CACHE(strangers, struct tuple, __u64, 16384);
// Where the first fragment of a datagram went.
CACHE(fragments, struct fragment, struct target, 2048);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, EVENTS_SIZE);
	__type(value, struct event);
} events SEC(".maps");
