package balancer

import (
	"errors"
	"fmt"
	"os"

	"drover/internal/balancer/accept"
	"drover/internal/config"
)

// listen makes the listeners match the balancers. A listener's successor accepts
// before it stops. The caller holds s.mu.
func (s *Set) listen(balancers []*balancer, sockets map[config.Endpoint]*os.File) error {
	var errs []error
	next := map[config.Endpoint]*accept.Listener{}
	for _, b := range balancers {
		if b.routeOf != "" {
			continue
		}
		b.limit.Set(b.config.Policy.Limits)
		serviceOf := b.services()
		for _, listen := range b.config.Listen {
			file := sockets[listen.Endpoint]
			if file == nil || listen.Protocol == config.UDP || next[listen.Endpoint] != nil {
				continue
			}
			service := b.admit(b.limit.Guard(serviceOf(listen.Addr.Port())))
			listener := s.listeners[listen.Endpoint]
			if listener == nil || !listener.Has(file) {
				if successor, err := s.server.Load().Listen(file, service); err == nil {
					listener = successor
				} else {
					errs = append(errs, fmt.Errorf("balancer %s: listen on %s: %w", b.name, listen.Addr, err))
				}
			}
			if listener != nil {
				listener.SetService(service)
				next[listen.Endpoint] = listener
			}
		}
	}
	for endpoint, listener := range s.listeners {
		if next[endpoint] != listener {
			listener.Retire()
		}
	}
	s.listeners = next
	return errors.Join(errs...)
}

func (s *Set) stopListening(stop func(*accept.Listener)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, listener := range s.listeners {
		stop(listener)
	}
	for _, b := range *s.balancers.Load() {
		b.retireHTTP()
	}
	s.listeners, s.stopped = nil, true
}
