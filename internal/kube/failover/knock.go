package failover

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"drover/internal/kube"
	"drover/internal/shortage"
	"drover/internal/wakeup"
)

const (
	// knockEvery is also how long a knock waits for its answer.
	knockEvery = 250 * time.Millisecond
	// lookEvery is how often a member's heartbeats are looked at, which costs nothing.
	lookEvery = 100 * time.Millisecond
)

// keepKnocking finds out whether a node's machine is there. Its kernel answers a knock, if
// only with a refusal, whatever has become of drover and the kubelet.
func (c *Controller) keepKnocking(ctx context.Context, s *subject) {
	for ctx.Err() == nil {
		members := c.opts.Members()
		c.mu.Lock()
		node := s.node
		c.mu.Unlock()
		doors, member := c.doors(node, members)
		began, pause := time.Now(), lookEvery
		answered, known := true, true
		if !slices.Contains(members.Heard, node.Name) {
			answered, known = c.knock(ctx, doors)
			pause = knockEvery
		}
		c.mu.Lock()
		s.evidence.member = member
		if known {
			s.evidence.knocked(began, answered)
		}
		if known && member && s.evidence.misses == 1 {
			c.client.Reconnect() // the verdict must not be sent to that member's API server
		}
		if s.evidence.mark != kube.DownMachine {
			c.alert(s)
		}
		c.mu.Unlock()
		wakeup.Sleep(ctx, pause-time.Since(began))
	}
}

// doors are the ports of a node that a firewall must leave open to this one.
func (c *Controller) doors(node *corev1.Node, members Members) (doors []netip.AddrPort, member bool) {
	for _, a := range node.Status.Addresses {
		ip, err := netip.ParseAddr(a.Address)
		if err != nil || a.Type != corev1.NodeInternalIP {
			continue
		}
		doors = append(doors, netip.AddrPortFrom(ip, uint16(node.Status.DaemonEndpoints.KubeletEndpoint.Port))) //nolint:gosec // a port
		if slices.Contains(members.Addresses, ip) {
			doors, member = append(doors, netip.AddrPortFrom(ip, c.opts.PeerPort)), true
		}
	}
	return doors, member
}

// knock knows nothing if this process was too slow to take an answer, or is short of something.
func (c *Controller) knock(ctx context.Context, doors []netip.AddrPort) (answered, known bool) {
	ctx, cancel := context.WithTimeout(ctx, knockEvery)
	defer cancel()
	began, results := time.Now(), make([]error, len(doors))
	wakeup.All(doors, func(i int, door netip.AddrPort) { results[i] = c.opts.Knock(ctx, door.String()) })
	known = len(doors) > 0 && time.Since(began) < 2*knockEvery
	for _, err := range results {
		if err == nil || errors.Is(err, syscall.ECONNREFUSED) {
			return true, true
		}
		known = known && shortage.Of(err) == shortage.None
	}
	return false, known
}
