package balancer

import (
	"time"

	"drover/internal/config"
)

// windDownIdle is how long a UDP session may pause once the node is stopping.
const windDownIdle = 5 * time.Second

// WindDown makes every later Apply bring connections to an end where that harms no
// client. It is for a node that is stopping.
func (s *Set) WindDown() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.windingDown = true
}

// woundDown is a balancer's config during WindDown.
func woundDown(c config.Balancer) config.Balancer {
	c.Path = config.PathProxy // the kernel keeps its flows, and leaves new clients to the sockets
	if c.Protocol() == config.UDP {
		c.Timeouts.Idle = min(c.Timeouts.Idle, windDownIdle)
	}
	return c
}
