// Choosing a backend and a source port.

// mix and hash_ip are those of package pool, so that `balance: source` gives a
// client the same backend in the kernel as in the proxy.
static __always_inline __u64 mix(__u64 x)
{
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return x ^ x >> 31;
}

static __always_inline __u64 hash_ip(const struct ip *ip)
{
	__u64 high = (__u64)bpf_ntohl(ip->words[0]) << 32 | bpf_ntohl(ip->words[1]);
	__u64 low = (__u64)bpf_ntohl(ip->words[2]) << 32 | bpf_ntohl(ip->words[3]);
	return mix(mix(high) ^ low);
}

#define FRACTION_BITS 28

// surprise is -log2(x / 2^64) in fixed point. It is global, so that the verifier
// walks it once.
__noinline __u64 surprise(__u64 x)
{
	__u64 whole = 1, fraction = 0;
	x |= 1;
	for (int shift = 32; shift; shift /= 2) {
		if (!(x >> (64 - shift))) {
			x <<= shift;
			whole += shift;
		}
	}
	x >>= 32; // from 1 to 2, with 31 bits after the point
	for (int i = 0; i < FRACTION_BITS; i++) {
		x = x * x >> 31;
		__u64 carry = x >> 32;
		fraction = fraction << 1 | carry;
		x >>= carry;
	}
	return (whole << FRACTION_BITS) - fraction;
}

struct rendezvous {
	const struct service *service;
	__u64 client, least;
	__u32 best;
};

static long meet(__u64 i, struct rendezvous *r)
{
	if (i >= MAX_SLOTS)
		return 1;
	const struct slot *slot = &r->service->slots[i];
	__u64 seed = mix(hash_ip(&slot->ip) + bpf_ntohs(slot->port));
	__u64 score = (surprise(mix(r->client ^ seed)) << 16) / slot->weight;
	if (score < r->least) {
		r->least = score;
		r->best = i;
	}
	return 0;
}

static __always_inline const struct slot *choose_backend(struct service *service, const struct ip *client)
{
	__u64 i;
	if (service->by_source) {
		struct rendezvous r = {.service = service, .client = hash_ip(client), .least = -1};
		bpf_loop(service->count, meet, &r, 0);
		i = r.best;
	} else {
		i = __sync_fetch_and_add(&service->turn, 1) % service->count;
	}
	barrier_var(i);
	return &service->slots[i % MAX_SLOTS];
}

#define PORT_TRIES 16

// claim_port finds a source port that no other flow uses towards the backend. The
// first try is the same whenever a client uses a port again, so a backend's
// TIME_WAIT meets the sequence numbers and timestamps of the client it knows.
static __always_inline int claim_port(const struct front *front, struct tuple *back, const struct reply *reply)
{
	__u32 n = (__u16)mix(hash_ip(&reply->client) + reply->front_port) + bpf_ntohs(reply->client_port);
	for (int i = 0; i < PORT_TRIES; i++) {
		back->front_port = bpf_htons(front->first_port + n % front->ports);
		if (!bpf_map_update_elem(&replies, back, reply, BPF_NOEXIST))
			return 0;
		n = bpf_get_prandom_u32();
	}
	return -1;
}
