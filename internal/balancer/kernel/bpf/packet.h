// Reading and rewriting packets, of both IP versions alike.

#define LOOPBACK 1 // its index in every network namespace

#define FIN 0x01
#define SYN 0x02
#define RST 0x04
#define ACK 0x10

#define V4_MORE_FRAGMENTS 0x2000
#define V4_OFFSET 0x1fff
#define V6_MORE_FRAGMENTS 0x0001
#define V6_OFFSET 0xfff8

enum { WHOLE, FIRST_FRAGMENT, LATER_FRAGMENT };

struct packet {
	struct ip source, dest;
	__be16 source_port, dest_port;
	__u32 network, transport; // offsets
	__u32 payload;            // its length
	__u32 fragment_id;
	__u32 seq, ack;
	__u8 v6, protocol, hops, part, flags;
};

static __always_inline int same_ip(const struct ip *a, const struct ip *b)
{
	return !((a->words[0] ^ b->words[0]) | (a->words[1] ^ b->words[1]) | (a->words[2] ^ b->words[2]) |
		 (a->words[3] ^ b->words[3]));
}

static __always_inline int read_ipv4(struct __sk_buff *skb, struct packet *p)
{
	struct iphdr ip;
	if (bpf_skb_load_bytes(skb, p->network, &ip, sizeof ip) || ip.version != 4 || ip.ihl < 5)
		return -1;
	p->source = (struct ip){{0, 0, bpf_htonl(0xffff), ip.saddr}};
	p->dest = (struct ip){{0, 0, bpf_htonl(0xffff), ip.daddr}};
	p->protocol = ip.protocol;
	p->hops = ip.ttl;
	p->transport = p->network + ip.ihl * 4;
	// A length of 0 marks an aggregate of more than 64 KiB.
	p->payload = (ip.tot_len ? bpf_ntohs(ip.tot_len) : skb->len - p->network) - ip.ihl * 4;
	p->fragment_id = ip.id;
	if (ip.frag_off & bpf_htons(V4_OFFSET))
		p->part = LATER_FRAGMENT;
	else if (ip.frag_off & bpf_htons(V4_MORE_FRAGMENTS))
		p->part = FIRST_FRAGMENT;
	return 0;
}

static __always_inline int read_ipv6(struct __sk_buff *skb, struct packet *p)
{
	struct ipv6hdr ip;
	struct {
		__u8 next, length;
		__be16 offset;
		__u32 id;
	} extension;
	if (bpf_skb_load_bytes(skb, p->network, &ip, sizeof ip) || ip.version != 6)
		return -1;
	__builtin_memcpy(&p->source, &ip.saddr, sizeof p->source);
	__builtin_memcpy(&p->dest, &ip.daddr, sizeof p->dest);
	p->protocol = ip.nexthdr;
	p->hops = ip.hop_limit;
	p->transport = p->network + sizeof ip;
	p->payload = ip.payload_len ? bpf_ntohs(ip.payload_len) : skb->len - p->transport;
	// Aggregates of more than 64 KiB may have a hop-by-hop header of this size.
	if (ip.nexthdr != IPPROTO_FRAGMENT && ip.nexthdr != IPPROTO_HOPOPTS)
		return 0;
	if (bpf_skb_load_bytes(skb, p->transport, &extension, sizeof extension) || extension.length)
		return -1;
	p->protocol = extension.next;
	p->transport += sizeof extension;
	p->payload -= sizeof extension;
	if (ip.nexthdr == IPPROTO_FRAGMENT) {
		p->fragment_id = extension.id;
		p->part = extension.offset & bpf_htons(V6_OFFSET) ? LATER_FRAGMENT : FIRST_FRAGMENT;
	}
	return 0;
}

// read_network fills a zeroed packet from the IP header at an offset.
static __always_inline int read_network(struct __sk_buff *skb, struct packet *p, __u32 offset)
{
	p->network = offset;
	p->v6 = skb->protocol == bpf_htons(ETH_P_IPV6);
	if (p->v6)
		return read_ipv6(skb, p);
	return skb->protocol == bpf_htons(ETH_P_IP) ? read_ipv4(skb, p) : -1;
}

static __always_inline int read_ports(struct __sk_buff *skb, struct packet *p)
{
	__be16 ports[2];
	if ((p->protocol != IPPROTO_TCP && p->protocol != IPPROTO_UDP) || p->part == LATER_FRAGMENT ||
	    bpf_skb_load_bytes(skb, p->transport, ports, sizeof ports))
		return -1;
	p->source_port = ports[0];
	p->dest_port = ports[1];
	return 0;
}

static __always_inline int read_transport(struct __sk_buff *skb, struct packet *p)
{
	struct {
		__be32 seq, ack;
		__u8 words, flags;
	} tcp;
	__u32 header = sizeof(struct udphdr);
	if (read_ports(skb, p))
		return -1;
	if (p->protocol == IPPROTO_TCP) {
		if (bpf_skb_load_bytes(skb, p->transport + 4, &tcp, sizeof tcp))
			return -1;
		p->seq = bpf_ntohl(tcp.seq);
		p->ack = bpf_ntohl(tcp.ack);
		p->flags = tcp.flags;
		header = (tcp.words >> 4) * 4;
	}
	if (p->payload < header || p->payload > skb->len)
		return -1;
	p->payload -= header;
	return 0;
}

// write_addresses replaces both addresses in the IP header that p describes, and
// gives what that adds to a checksum over them.
static __noinline int write_addresses(struct __sk_buff *skb, const struct packet *p, const struct ip *source,
				      const struct ip *dest, __u32 *added)
{
	if (p->v6) {
		struct ip both[2] = {*source, *dest};
		*added = bpf_csum_diff((__be32 *)&p->source, sizeof both, (__be32 *)both, sizeof both, 0);
		return bpf_skb_store_bytes(skb, p->network + offsetof(struct ipv6hdr, saddr), both, sizeof both,
					   BPF_F_RECOMPUTE_CSUM);
	}
	__be32 old[2] = {p->source.words[3], p->dest.words[3]}, both[2] = {source->words[3], dest->words[3]};
	*added = bpf_csum_diff(old, sizeof old, both, sizeof both, 0);
	return bpf_skb_store_bytes(skb, p->network + offsetof(struct iphdr, saddr), both, sizeof both, 0) ||
	       bpf_l3_csum_replace(skb, p->network + offsetof(struct iphdr, check), 0, *added, 0);
}

// write_ports replaces both ports of p, and mends the checksum at an offset.
static __always_inline int write_ports(struct __sk_buff *skb, const struct packet *p, __be16 source, __be16 dest,
				       __u32 checksum, __u64 flags)
{
	union {
		__be16 ports[2];
		__u32 word;
	} old = {{p->source_port, p->dest_port}}, new = {{source, dest}};
	return bpf_l4_csum_replace(skb, checksum, old.word, new.word, flags | sizeof new) ||
	       bpf_skb_store_bytes(skb, p->transport, &new, sizeof new, 0);
}

// spend_hop ends a loop between balancers that have each other as backends.
static __always_inline int spend_hop(struct __sk_buff *skb, const struct packet *p)
{
	__u8 hops = p->hops - 1;
	if (p->hops <= 1)
		return -1;
	if (p->v6)
		return bpf_skb_store_bytes(skb, p->network + offsetof(struct ipv6hdr, hop_limit), &hops, 1,
					   BPF_F_RECOMPUTE_CSUM);
	return bpf_skb_store_bytes(skb, p->network + offsetof(struct iphdr, ttl), &hops, 1, 0) ||
	       bpf_l3_csum_replace(skb, p->network + offsetof(struct iphdr, check), bpf_htons(p->hops << 8),
				   bpf_htons(hops << 8), 2);
}
