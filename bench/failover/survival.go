package main

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/lab"
)

const (
	// survivorAge is how old the youngest connection is when the power goes.
	survivorAge = 100 * time.Millisecond
	// survivorPatience outlasts keepalived's failover and TCP's pauses after it.
	survivorPatience = 15 * time.Second
)

// A pair is both ends of a connection, the one that speaks first in front.
type pair [2]net.Conn

// survival cuts the holder's power under three groups of 20 connections.
func survival(ctx context.Context, r *rig) ([]reading, error) {
	holder, err := r.holder()
	if err != nil {
		return nil, err
	}
	r.backends[0].Close()
	listener, err := r.web.Listen("tcp", ":8080")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	callers := acceptCallers(listener)
	var clientFirst, backendFirst, samePort []pair
	open := func(group *[]pair, from *lab.Host, port int) {
		var p pair
		if err == nil {
			p, err = r.call(ctx, from, port, callers)
			*group = append(*group, p)
		}
	}
	for i := range 20 {
		open(&clientFirst, r.client, 0)
		open(&backendFirst, r.client, 0)
		open(&samePort, []*lab.Host{r.client, r.other}[i%2], 20000+i/2)
	}
	if err = errors.Join(err, sleep(ctx, survivorAge)); err != nil {
		return nil, err
	}
	// The cable goes first, as a host takes a moment to switch off.
	if err := errors.Join(r.nodes[holder].Block(), r.nodes[holder].PowerOff()); err != nil {
		return nil, err
	}
	for i, p := range backendFirst {
		backendFirst[i] = pair{p[1], p[0]}
	}
	var (
		lost    [3]atomic.Int64
		talking sync.WaitGroup
	)
	for i, group := range [][]pair{clientFirst, backendFirst, samePort} {
		for n, p := range group {
			talking.Go(func() {
				if !p.talk(byte(20*i + n)) {
					lost[i].Add(1)
				}
			})
		}
	}
	talking.Wait()
	return []reading{
		{"lost_of_20", int(lost[0].Load()), 0},
		{"backend_first_lost_of_20", int(lost[1].Load()), 0},
		{"same_port_lost_of_20", int(lost[2].Load()), 0},
	}, nil
}

// acceptCallers passes on the connections that send a byte, which checks do not.
func acceptCallers(listener net.Listener) <-chan net.Conn {
	callers := make(chan net.Conn, 1)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				if _, err := conn.Read(make([]byte, 1)); err != nil {
					conn.Close()
					return
				}
				callers <- conn
			}()
		}
	}()
	return callers
}

// call connects from a source port, or from any if that is 0.
func (r *rig) call(ctx context.Context, from *lab.Host, port int, callers <-chan net.Conn) (p pair, err error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: port}, Timeout: patience}
	if err = from.Do(func() (err error) { p[0], err = dialer.DialContext(ctx, "tcp", r.from(from).To.String()); return err }); err == nil {
		_, err = p[0].Write([]byte{0})
	}
	if err != nil {
		return p, err
	}
	select {
	case p[1] = <-callers:
		return p, nil
	case <-time.After(patience):
		return p, errors.New("a connection did not reach the backend")
	}
}

// talk reports whether a byte gets there and back, and closes both ends.
func (p pair) talk(word byte) bool {
	defer p[0].Close()
	defer p[1].Close()
	deadline := time.Now().Add(survivorPatience)
	for from := range p {
		got := make([]byte, 1)
		_, err := p[from].Write([]byte{word})
		if err = errors.Join(err, p[1-from].SetDeadline(deadline)); err == nil {
			_, err = io.ReadFull(p[1-from], got)
		}
		if err != nil || got[0] != word {
			return false
		}
	}
	return true
}
