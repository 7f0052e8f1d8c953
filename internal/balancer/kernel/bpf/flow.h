// The life of a flow. The worker hears of each step, and removes flows that have ended.

// A SYN that follows the last packet by this much is the client's retransmission.
#define SYN_REPEAT (200 * MILLISECOND)
// How far from the last acknowledgement a reset may be and still end a flow.
#define RESET_WINDOW 65536

static __always_inline int report(__u32 kind, const struct tuple *tuple, const struct flow *flow)
{
	struct event *event = bpf_ringbuf_reserve(&events, sizeof *event, 0);
	if (!event)
		return -1;
	event->tuple = *tuple;
	event->flow = *flow;
	event->kind = kind;
	event->from = event->length = 0;
	bpf_ringbuf_submit(event, 0);
	return 0;
}

static __always_inline struct tuple backward(const struct tuple *tuple, const struct flow *flow)
{
	return (struct tuple){flow->backend, tuple->front, flow->backend_port, flow->source_port, tuple->protocol};
}

// find_flow takes the tuple of a packet from either side, and makes it the client's.
static __always_inline struct flow *find_flow(struct tuple *tuple, int *from)
{
	struct flow *flow = bpf_map_lookup_elem(&flows, tuple);
	*from = CLIENT;
	if (flow)
		return flow;
	struct reply *reply = bpf_map_lookup_elem(&replies, tuple);
	if (!reply)
		return NULL;
	struct tuple client = {reply->client, tuple->front, reply->client_port, reply->front_port, tuple->protocol};
	flow = bpf_map_lookup_elem(&flows, &client);
	if (!flow || flow->id != reply->id)
		return NULL;
	*tuple = client;
	*from = BACKEND;
	return flow;
}

static __noinline void forget(const struct tuple *tuple, const struct flow *flow)
{
	struct tuple back = backward(tuple, flow);
	struct reply *reply = bpf_map_lookup_elem(&replies, &back);
	if (reply && reply->id == flow->id)
		bpf_map_delete_elem(&replies, &back);
	bpf_map_delete_elem(&flows, tuple);
}

static __always_inline __u32 *silences(const struct ip *ip, __be16 port, __u8 protocol)
{
	struct endpoint backend = {*ip, port, protocol};
	return bpf_map_lookup_elem(&backends, &backend);
}

// host_has reports whether a socket of this host is in the middle of the connection.
static __noinline int host_has(struct __sk_buff *skb, const struct packet *p)
{
	struct bpf_sock_tuple id = {};
	struct bpf_sock *socket;
	if (p->v6) {
		__builtin_memcpy(id.ipv6.saddr, &p->source, sizeof p->source);
		__builtin_memcpy(id.ipv6.daddr, &p->dest, sizeof p->dest);
		id.ipv6.sport = p->source_port;
		id.ipv6.dport = p->dest_port;
		socket = bpf_skc_lookup_tcp(skb, &id, sizeof id.ipv6, BPF_F_CURRENT_NETNS, 0);
	} else {
		id.ipv4.saddr = p->source.words[3];
		id.ipv4.daddr = p->dest.words[3];
		id.ipv4.sport = p->source_port;
		id.ipv4.dport = p->dest_port;
		socket = bpf_skc_lookup_tcp(skb, &id, sizeof id.ipv4, BPF_F_CURRENT_NETNS, 0);
	}
	if (!socket)
		return 0;
	int state = socket->state;
	bpf_sk_release(socket);
	return state != BPF_TCP_LISTEN && state != BPF_TCP_TIME_WAIT;
}

// may_open leaves to the proxy what it has begun, and the local clients whose
// source is not an address of the host's own: the self-check, and those that
// borrow the front itself.
static __always_inline int may_open(struct __sk_buff *skb, const struct packet *p, const struct tuple *tuple,
				    const struct service *service, __u64 now)
{
	__u32 *route = bpf_map_lookup_elem(&routes, &p->source);
	if ((skb->ifindex == LOOPBACK) != (route && *route == LOOPBACK) || same_ip(&p->source, &p->dest))
		return 0;
	if (p->protocol == IPPROTO_TCP)
		return !host_has(skb, p);
	__u64 *proxied = bpf_map_lookup_elem(&strangers, tuple);
	return !proxied || now - *proxied > service->idle;
}

static __noinline int add_flow(const struct tuple *tuple, const struct front *front, const struct slot *slot, __u64 now)
{
	struct flow flow = {.backend = slot->ip, .backend_port = slot->port, .id = bpf_get_prandom_u32(), .seen = now};
	struct reply reply = {tuple->peer, tuple->peer_port, tuple->front_port, flow.id};
	struct tuple back = backward(tuple, &flow);
	if (claim_port(front, &back, &reply))
		return -1;
	flow.source_port = back.front_port;
	if (bpf_map_update_elem(&flows, tuple, &flow, BPF_NOEXIST)) {
		bpf_map_delete_elem(&replies, &back);
		return -1;
	}
	// A flow that the worker does not hear of would never be copied or removed.
	if (report(OPENED, tuple, &flow)) {
		bpf_map_delete_elem(&flows, tuple);
		bpf_map_delete_elem(&replies, &back);
		return -1;
	}
	return 0;
}

// open_flow returns NULL if the packet is for the proxy, or for no balancer.
static __always_inline struct flow *open_flow(struct __sk_buff *skb, const struct packet *p, const struct tuple *tuple,
					      const struct front *front, __u64 now)
{
	struct endpoint listener = {tuple->front, tuple->front_port, tuple->protocol};
	struct service *service = bpf_map_lookup_elem(&services, &listener);
	if (!service)
		return NULL;
	if (now < front->until && service->count && may_open(skb, p, tuple, service, now))
		add_flow(tuple, front, choose_backend(service, &tuple->peer), now);
	struct flow *flow = bpf_map_lookup_elem(&flows, tuple); // another core may have been first
	if (!flow && tuple->protocol == IPPROTO_UDP)
		bpf_map_update_elem(&strangers, tuple, &now, BPF_ANY);
	return flow;
}

// follow_tcp notes a segment. It returns -1 for a refusal, which the client must
// not see: its next SYN goes to another backend.
static __always_inline int follow_tcp(const struct packet *p, const struct tuple *tuple, struct flow *flow,
				      struct side *own, const struct side *other)
{
	int from_backend = own == &flow->sides[BACKEND], reset = 0;
	if (p->flags & RST) {
		if (from_backend && !flow->answered) {
			report(REFUSED, tuple, flow);
			forget(tuple, flow);
			return -1;
		}
		reset = !other->heard || p->seq - other->acked + RESET_WINDOW <= 2 * RESET_WINDOW;
	} else if (p->flags & ACK) {
		if (from_backend && (p->flags & SYN)) {
			__u32 *count = silences(&flow->backend, flow->backend_port, IPPROTO_TCP);
			if (count)
				*count = 0;
			flow->answered = 1;
			flow->sides[CLIENT].fin = flow->sides[BACKEND].fin = 0;
		}
		// In a handover, the backend's answer may have passed another node.
		flow->answered |= !from_backend;
		if (flow->answered) {
			if (!from_backend && !own->heard)
				report(ESTABLISHED, tuple, flow);
			own->acked = p->ack;
			own->heard = 1;
			own->segments++;
			own->fin |= p->flags & FIN;
		}
	}
	if (!flow->closed && (reset || (own->fin && other->fin))) {
		flow->closed = 1;
		report(CLOSED, tuple, flow);
	}
	return 0;
}
