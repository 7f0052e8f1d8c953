package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"drover/bench/internal/harness"
)

// latency times requests that come at half the rate that HAProxy can take.
func (r *rig) latency(ctx context.Context) error {
	haproxy := r.systems[slices.IndexFunc(r.systems, func(s *system) bool { return s.name == haproxyName })]
	for _, rate := range rates()[:2] {
		tops := r.results.Of(rate.name+"/requests_per_s", haproxyName)
		for len(tops) < min(r.runs, 3) {
			top, err := r.load(ctx, rate, haproxy)
			if err != nil {
				return err
			}
			tops = append(tops, top.perSecond)
		}
		pace := time.Duration(float64(time.Second) / (harness.Median(tops) / 2))
		err := inTurns(r.runs, r.serving(rate.port), func(s *system) error {
			to := s.at(rate.port)
			if s.name == directName {
				to = s.at(tcpPort)
			}
			took, err := r.paced(to, pace)
			if err != nil {
				return err
			}
			slices.Sort(took)
			r.results.Add(rate.name+"/p50_us", s.name, float64(took[len(took)/2].Microseconds()))
			r.results.Add(rate.name+"/p99_us", s.name, float64(took[len(took)*99/100].Microseconds()))
			return ctx.Err()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// A caller is one connection, with one request at most under way.
type caller struct {
	fd       int
	due      time.Time // when that request should have left
	received []byte
}

const request = "GET / HTTP/1.1\r\nHost: bench\r\n\r\n"

// connect opens a blocking connection from the client, and makes one request on it.
func (r *rig) connect(to netip.AddrPort) (*caller, error) {
	c := &caller{}
	err := r.client.Do(func() (err error) {
		c.fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	patience := unix.Timeval{Sec: 10}
	err = errors.Join(
		unix.SetsockoptTimeval(c.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &patience),
		unix.SetsockoptLinger(c.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), // leave no TIME_WAIT
		unix.Connect(c.fd, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}),
		c.send())
	for done := false; err == nil && !done; {
		done, err = c.receive()
	}
	if err != nil {
		unix.Close(c.fd)
		return nil, fmt.Errorf("a request to %s: %w", to, err)
	}
	return c, nil
}

func (c *caller) send() error {
	c.received = c.received[:0]
	_, err := unix.Write(c.fd, []byte(request))
	return err
}

func (c *caller) receive() (done bool, err error) {
	var buffer [512]byte
	n, err := unix.Read(c.fd, buffer[:])
	switch {
	case errors.Is(err, unix.EINTR):
		return false, nil
	case n <= 0:
		return false, errors.Join(errors.New("no answer"), err)
	}
	c.received = append(c.received, buffer[:n]...)
	return bytes.HasSuffix(c.received, []byte(hello)), nil
}

// paced sends a request at every pace, whether or not the earlier ones have been
// answered. A request's time runs from when it was due, so a stall counts for all
// that it holds up. Go's timers are too coarse for this, hence the system calls.
func (r *rig) paced(to netip.AddrPort, pace time.Duration) (took []time.Duration, err error) {
	var free, busy []*caller
	defer func() {
		for _, c := range slices.Concat(free, busy) {
			unix.Close(c.fd)
		}
	}()
	for range r.connections {
		c, err := r.connect(to)
		if err != nil {
			return nil, err
		}
		free = append(free, c)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	count, start := max(1, int(r.length/pace)), time.Now()
	took = make([]time.Duration, 0, count)
	var polls []unix.PollFd
	for sent := 0; len(took) < count; {
		wait := 10 * time.Second
		for ; sent < count && len(free) > 0; sent++ {
			due := start.Add(time.Duration(sent) * pace)
			if early := time.Until(due); early > 0 {
				wait = early
				break
			}
			c := free[0]
			free, busy, c.due = free[1:], append(busy, c), due
			if err := c.send(); err != nil {
				return nil, err
			}
		}
		polls = polls[:0]
		for _, c := range busy {
			polls = append(polls, unix.PollFd{Fd: int32(c.fd), Events: unix.POLLIN})
		}
		timeout := unix.NsecToTimespec(int64(wait))
		if ready, err := unix.Ppoll(polls, &timeout, nil); err == nil && ready == 0 && wait > time.Second {
			return nil, errors.New("a request has had no answer for 10 s")
		}
		for i, p := range slices.Backward(polls) {
			if p.Revents == 0 {
				continue
			}
			if done, err := busy[i].receive(); err != nil {
				return nil, err
			} else if done {
				took, free = append(took, time.Since(busy[i].due)), append(free, busy[i])
				busy = slices.Delete(busy, i, i+1)
			}
		}
	}
	return took, nil
}
