// The kernel path's two programs. A client's packet to a front goes on to a backend
// with the front as its source, and the answer comes back the same way. Nothing in
// a flow names this node, so any node with a copy of it can carry it on.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "maps.h"
#include "packet.h"
#include "choose.h"
#include "flow.h"

#define NEXT TC_ACT_UNSPEC // other programs and the host get the packet
#define DROP TC_ACT_SHOT

#define AF_INET 2
#define AF_INET6 10

#define TCP_CHECKSUM 16 // offsets
#define TCP_OPTIONS 20
#define UDP_CHECKSUM 6
#define ICMP_CHECKSUM 2
#define ICMP_QUOTE 8

#define TCP_MSS 2 // the kind of option

// How long a copy of a flow may be late before its segments are reset.
#define COPY_PATIENCE (5 * SECOND)

#define SCRUBBED 0x64726f76 // a packet's mark between its two turns on loopback

// A packet from this host carries its route and its connection tracking, which
// would be wrong after translation. One more turn through loopback removes both.
static __always_inline int needs_scrub(struct __sk_buff *skb)
{
	if (skb->ifindex != LOOPBACK)
		return 0;
	skb->mark = skb->mark == SCRUBBED ? 0 : SCRUBBED;
	return skb->mark;
}

static __always_inline int scrub(void)
{
	return bpf_redirect(LOOPBACK, BPF_F_INGRESS);
}

// A turn is where a packet of a flow goes on to, and from which port of the front.
struct turn {
	struct target to;
	__be16 front_port, port;
};

static __always_inline struct turn turn_of(const struct tuple *tuple, const struct flow *flow, int from,
					   const struct front *front)
{
	struct turn turn = {{flow->backend, front->link}, flow->source_port, flow->backend_port};
	if (from == BACKEND)
		turn = (struct turn){{tuple->peer, flow->link ?: front->link}, tuple->front_port, tuple->peer_port};
	__u32 *route = bpf_map_lookup_elem(&routes, &turn.to.ip);
	if (route)
		turn.to.link = *route;
	return turn;
}

// send_on readdresses a packet, mends the checksum that covers its addresses if
// one is given, and hands it to the host's routes and neighbours.
static __noinline int send_on(struct __sk_buff *skb, const struct packet *p, const struct target *to, __u32 checksum,
			      __u64 flags)
{
	__u32 added;
	if (spend_hop(skb, p) || write_addresses(skb, p, &p->dest, &to->ip, &added) ||
	    (checksum && bpf_l4_csum_replace(skb, checksum, 0, added, flags | BPF_F_PSEUDO_HDR)))
		return DROP;
	return bpf_redirect_neigh(to->link, NULL, 0, 0);
}

static __always_inline int translate(struct __sk_buff *skb, const struct packet *p, const struct turn *turn)
{
	int tcp = p->protocol == IPPROTO_TCP;
	__u32 checksum = p->transport + (tcp ? TCP_CHECKSUM : UDP_CHECKSUM);
	__u64 flags = tcp ? 0 : BPF_F_MARK_MANGLED_0;
	if (p->part == FIRST_FRAGMENT) {
		struct fragment key = {p->source, p->dest, p->fragment_id};
		bpf_map_update_elem(&fragments, &key, &turn->to, BPF_ANY);
	}
	if (write_ports(skb, p, turn->front_port, turn->port, checksum, flags))
		return DROP;
	return send_on(skb, p, &turn->to, checksum, flags);
}

static __noinline int later_fragment(struct __sk_buff *skb, const struct packet *p)
{
	struct fragment key = {p->source, p->dest, p->fragment_id};
	struct target *to = bpf_map_lookup_elem(&fragments, &key);
	if (!to)
		return NEXT;
	return needs_scrub(skb) ? scrub() : send_on(skb, p, to, 0, 0);
}

// icmp_error passes an error about a packet of a flow to the end that sent it.
// Path MTU discovery depends on that.
static __noinline int icmp_error(struct __sk_buff *skb, const struct packet *p, const struct front *front)
{
	struct packet quoted = {};
	__u8 head[2]; // type and code
	if (bpf_skb_load_bytes(skb, p->transport, head, sizeof head))
		return NEXT;
	// Unreachable, too big and time exceeded: RFC 792 and RFC 4443.
	int error = p->v6 ? head[0] >= 1 && head[0] <= 3 : head[0] == 3 || head[0] == 11;
	int no_port = p->v6 ? head[0] == 1 && head[1] == 4 : head[0] == 3 && head[1] == 3;
	if (!error || read_network(skb, &quoted, p->transport + ICMP_QUOTE) || read_ports(skb, &quoted) ||
	    !same_ip(&quoted.source, &p->dest))
		return NEXT;
	struct tuple tuple = {quoted.dest, quoted.source, quoted.dest_port, quoted.source_port, quoted.protocol};
	int from;
	struct flow *flow = find_flow(&tuple, &from);
	if (!flow)
		return NEXT;
	if (needs_scrub(skb))
		return scrub();
	if (tuple.protocol == IPPROTO_TCP && !flow->answered)
		return DROP; // the client's next SYN goes to the proxy
	if (tuple.protocol == IPPROTO_UDP && from == BACKEND && no_port && !flow->closed) {
		flow->closed = 1;
		report(REFUSED, &tuple, flow);
	}
	struct turn turn = turn_of(&tuple, flow, from, front);
	__u32 checksum = p->transport + ICMP_CHECKSUM, added;
	// In IPv4 the quoted header's own checksum makes up for its new addresses.
	if (write_addresses(skb, &quoted, &turn.to.ip, &p->dest, &added) ||
	    (p->v6 && bpf_l3_csum_replace(skb, checksum, 0, added, 0)) ||
	    write_ports(skb, &quoted, turn.port, turn.front_port, checksum, 0))
		return DROP;
	return send_on(skb, p, &turn.to, p->v6 ? checksum : 0, 0);
}

// unknown_answer handles a backend's packet to a floating address, of a flow that
// this node has no copy of yet.
static __noinline int unknown_answer(struct __sk_buff *skb, const struct packet *p, const struct front *front, __u64 now)
{
	if (skb->ifindex == LOOPBACK && now >= front->until) {
		// The address is still on this host, but another node holds it.
		struct bpf_redir_neigh holder = {.nh_family = p->v6 ? AF_INET6 : AF_INET};
		if (p->v6)
			__builtin_memcpy(holder.ipv6_nh, &p->dest, sizeof p->dest);
		else
			holder.ipv4_nh = p->dest.words[3];
		return bpf_redirect_neigh(front->link, &holder, sizeof holder, 0);
	}
	return p->protocol == IPPROTO_UDP ? DROP : NEXT; // hold_resets sees to TCP
}

// A program on this host sizes its packets for loopback. These two functions make
// them fit the front's link.

// clamp_mss lowers the segment size that a SYN offers. Linux puts that option first.
static __noinline int clamp_mss(struct __sk_buff *skb, const struct packet *p, const struct front *front)
{
	struct {
		__u8 kind, length;
		__be16 size;
	} option;
	__u32 at = p->transport + TCP_OPTIONS;
	__be16 most = bpf_htons(front->mtu - (at - p->network));
	if (bpf_skb_load_bytes(skb, at, &option, sizeof option) || option.kind != TCP_MSS ||
	    bpf_ntohs(option.size) <= front->mtu - (at - p->network))
		return 0;
	return bpf_l4_csum_replace(skb, p->transport + TCP_CHECKSUM, option.size, most, sizeof most) ||
	       bpf_skb_store_bytes(skb, at + 2, &most, sizeof most, 0);
}

// hand_up gives a datagram to the worker, which has the host send it in fragments.
static __noinline void hand_up(struct __sk_buff *skb, const struct packet *p, const struct tuple *tuple,
			       const struct flow *flow, int from)
{
	struct {
		struct event event;
		__u8 payload[1 << 16];
	} *up;
	if (bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) > EVENTS_SIZE / 2 || !(up = bpf_ringbuf_reserve(&events, sizeof *up, 0)))
		return;
	up->event = (struct event){*tuple, *flow, OVERSIZE, from, p->payload};
	if (bpf_skb_load_bytes(skb, p->transport + sizeof(struct udphdr), up->payload, ((p->payload - 1) & 0xffff) + 1))
		bpf_ringbuf_discard(up, 0);
	else
		bpf_ringbuf_submit(up, 0);
}

static __noinline int carry(struct __sk_buff *skb, const struct packet *p, const struct front *front)
{
	struct tuple tuple = {p->source, p->dest, p->source_port, p->dest_port, p->protocol};
	int tcp = p->protocol == IPPROTO_TCP, from;
	int opens = !tcp || (p->flags & (SYN | ACK | RST | FIN)) == SYN;
	__u64 now = bpf_ktime_get_coarse_ns();
	struct flow *flow = find_flow(&tuple, &from);
	if (flow && opens && from == CLIENT) {
		if (flow->closed) {
			forget(&tuple, flow);
			flow = NULL;
		} else if (tcp && !flow->answered && now - flow->seen >= SYN_REPEAT) {
			// The proxy can try several backends, and from the host's own address.
			__u32 *count = silences(&flow->backend, flow->backend_port, IPPROTO_TCP);
			if (count)
				__sync_fetch_and_add(count, 1);
			report(OVERDUE, &tuple, flow);
			forget(&tuple, flow);
			return NEXT;
		}
	}
	if (!flow && opens)
		flow = open_flow(skb, p, &tuple, front, now);
	if (!flow) {
		if (front->floating && silences(&p->source, p->source_port, p->protocol))
			return unknown_answer(skb, p, front, now);
		return NEXT;
	}
	if (needs_scrub(skb))
		return scrub();

	struct side *own = &flow->sides[from == BACKEND], *other = &flow->sides[from != BACKEND];
	flow->seen = now;
	if (from == CLIENT && skb->ifindex != LOOPBACK)
		flow->link = skb->ifindex;
	if (p->payload)
		__sync_fetch_and_add(&own->bytes, p->payload);
	if (tcp && follow_tcp(p, &tuple, flow, own, other))
		return DROP;
	struct turn turn = turn_of(&tuple, flow, from, front);
	if (skb->ifindex == LOOPBACK) {
		if ((p->flags & SYN) && clamp_mss(skb, p, front))
			return DROP;
		if (!tcp && turn.to.link != LOOPBACK && !skb->gso_size && skb->len - p->network > front->mtu) {
			hand_up(skb, p, &tuple, flow, from);
			return DROP;
		}
	}
	return translate(skb, p, &turn);
}

// forward runs on the ingress of each interface that flows use.
SEC("tcx/ingress")
int forward(struct __sk_buff *skb)
{
	struct packet p = {};
	if (skb->pkt_type != PACKET_HOST || skb->vlan_present || read_network(skb, &p, ETH_HLEN))
		return NEXT;
	struct front *front = bpf_map_lookup_elem(&fronts, &p.dest);
	if (!front)
		return NEXT;
	if (p.protocol == (p.v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
		return p.part == WHOLE ? icmp_error(skb, &p, front) : NEXT;
	if (p.part == LATER_FRAGMENT)
		return later_fragment(skb, &p);
	if (p.part == FIRST_FRAGMENT) {
		struct fragment earlier = {p.source, p.dest, p.fragment_id};
		bpf_map_delete_elem(&fragments, &earlier);
	}
	return read_transport(skb, &p) ? NEXT : carry(skb, &p, front);
}

// hold_resets runs on egress. The host answers a segment that it has no socket for
// with a reset that lacks ACK. The segment may be of a flow whose copy is still on
// its way, so such resets are dropped until the tuple has been unknown for a while.
SEC("tcx/egress")
int hold_resets(struct __sk_buff *skb)
{
	struct packet p = {};
	if (skb->ingress_ifindex || read_network(skb, &p, ETH_HLEN) || p.protocol != IPPROTO_TCP ||
	    read_transport(skb, &p) || (p.flags & (RST | ACK)) != RST)
		return NEXT;
	struct front *front = bpf_map_lookup_elem(&fronts, &p.source);
	struct endpoint listener = {p.source, p.source_port, IPPROTO_TCP};
	if (!front || !front->floating ||
	    !(bpf_map_lookup_elem(&services, &listener) || silences(&p.dest, p.dest_port, IPPROTO_TCP)))
		return NEXT;
	struct tuple tuple = {p.dest, p.source, p.dest_port, p.source_port, IPPROTO_TCP};
	__u64 now = bpf_ktime_get_coarse_ns(), *since = bpf_map_lookup_elem(&strangers, &tuple);
	if (!since) {
		bpf_map_update_elem(&strangers, &tuple, &now, BPF_NOEXIST);
		return DROP;
	}
	if (now - *since < COPY_PATIENCE)
		return DROP;
	bpf_map_delete_elem(&strangers, &tuple);
	return NEXT;
}
