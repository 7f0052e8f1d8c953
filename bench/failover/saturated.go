package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/traffic"
)

const (
	// TCP repeats a lost SYN or SYN-ACK after a second, so two such losses make a connection late.
	lostHandshake = time.Second
	late          = 2 * lostHandshake
)

// saturated counts moves by their announcements, which no brief move escapes. Its
// clients wait long, which tells a connection that failed from one that lost packets
// delayed. A second client goes straight to the backend, to show what the loss alone does.
func saturated(ctx context.Context, r *rig) ([]reading, error) {
	holder, err := r.holder()
	if err != nil {
		return nil, err
	}
	claims, err := r.observer.Capture(func(f lab.Frame) bool { return f.Claimed() == r.front })
	if err != nil {
		return nil, err
	}
	defer func() { _ = claims.Close() }()
	for range 2 * runtime.NumCPU() { // they end with the lab
		if _, err := r.web.Start(exec.Command("sh", "-c", "while :; do :; done")); err != nil {
			return nil, err
		}
	}
	r.timeout = patience
	control := traffic.Client{From: r.other, To: netip.AddrPortFrom(r.web.IP(), 8080), Timeout: r.timeout}.Probe(probeEvery)
	o, err := r.underLoad(20, 20*time.Millisecond, func() error { return errors.Join(r.lab.Lose(1), sleep(ctx, r.soak)) })
	direct := control.Stop()
	moves, last := 0, r.nodes[holder].MAC()
	for _, f := range claims.Frames() {
		if !slices.Equal(f.Source(), last) {
			moves, last = moves+1, f.Source()
		}
	}
	counters, unread := tcpCounters(r.client, r.nodes[holder], r.web)
	return slices.Concat(
		[]reading{{"moves", moves, 0}, {"broken_of_20", o.broken, 0}},
		trace("", o.Report), trace("direct_", direct), counters,
	), errors.Join(err, unread)
}

// trace prints each connection that failed or was late, and counts the late ones by
// where they waited: in the client's own handshake, after it, or a second in each.
func trace(prefix string, report traffic.Report) []reading {
	for _, err := range report.Failures {
		fmt.Fprintf(os.Stderr, "%sfailed: %v\n", prefix, err)
	}
	var connecting, both, afterwards int
	for _, a := range report.Answers {
		handshake, rest := a.Connected.Sub(a.Began), a.Time.Sub(a.Connected)
		switch {
		case handshake+rest < late:
			continue
		case handshake >= late:
			connecting++
		case handshake >= lostHandshake:
			both++
		default:
			afterwards++
		}
		fmt.Fprintf(os.Stderr, "%slate: begun at %s: %d ms to connect, and %d ms more to the answer\n",
			prefix, a.Began.Format(time.StampMilli), ms(handshake), ms(rest))
	}
	return []reading{
		{prefix + "tried", report.Tried(), noLimit},
		{prefix + "failed", len(report.Failures), 0},
		{prefix + "late_connecting", connecting, noLimit},
		{prefix + "late_in_both", both, noLimit},
		{prefix + "late_afterwards", afterwards, noLimit},
	}
}

// tcpCounters reads how often each host's kernel repeated a SYN or SYN-ACK, and how
// often it turned a SYN away because a listener had fallen behind.
func tcpCounters(hosts ...*lab.Host) (readings []reading, err error) {
	for _, host := range hosts {
		var text []byte
		err := host.Do(func() (err error) {
			text, err = os.ReadFile("/proc/thread-self/net/netstat")
			return err
		})
		if err != nil {
			return nil, err
		}
		// The first line has TCP's names, and the second their values.
		names, rest, _ := strings.Cut(string(text), "\n")
		values := strings.Fields(rest)
		for i, name := range strings.Fields(names) {
			if name == "TCPSynRetrans" || name == "ListenDrops" {
				value, _ := strconv.Atoi(values[i]) // the kernel wrote it
				readings = append(readings, reading{host.Name + "_" + name, value, noLimit})
			}
		}
	}
	return readings, nil
}
