package torture

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"drover/internal/config"
	"drover/internal/lab"
	"drover/internal/lab/cluster"
)

// These faults are what other programs, clients and people do to a host.

// deadLink makes the holder's port on the second network lose every frame, while its
// carrier stays and the nodes go on hearing each other. Only a move ends the outage.
func (c *Cluster) deadLink() (func() error, error) {
	n, err := c.holder(outer)
	if err != nil {
		return nil, err
	}
	c.logf("the service link of %s carries nothing", n.Name)
	link := n.Interfaces()[1]
	if err := link.Block(); err != nil {
		return nil, err
	}
	// An answer that was on its way does not count.
	after := time.Now().Add(c.scaled(100 * time.Millisecond))
	_ = c.load.awaitAnswers(c.load.ctx, after, c.scaled(deadLinkOutage)) // if it stays dark, the bound says so
	return link.Unblock, nil
}

// blink pulls a node's cable up to three times, each for about as long as a failover takes.
func (c *Cluster) blink() (func() error, error) {
	n := c.victim(false)
	for range 1 + c.rng.IntN(3) {
		down := c.scaled(c.between(downAfter/2, 3*downAfter))
		c.logf("the link of %s is down for %v", n.Name, down.Round(time.Millisecond))
		if err := n.Unplug(); err != nil {
			return nil, err
		}
		time.Sleep(down)
		if err := n.Plug(); err != nil {
			return nil, err
		}
		time.Sleep(c.scaled(c.between(downAfter/2, 3*downAfter)))
	}
	return nothing, nil
}

func (c *Cluster) nft(nodes []*cluster.Node, rules string) (err error) {
	for _, n := range nodes {
		err = errors.Join(err, loadRules(n.Host, rules))
	}
	return err
}

func loadRules(host *lab.Host, rules string) error {
	cmd := exec.Command("nft", "-f", "-")
	cmd.Stdin = strings.NewReader(rules)
	_, err := host.Run(cmd)
	return err
}

// shareNAT has every node send one of front's ports elsewhere, as a container's host
// port does: to a server that waits for its client to speak, or to a closed port.
func (c *Cluster) shareNAT() (func() error, error) {
	to := netip.AddrPortFrom(c.client.IP(), uint16(8080+c.rng.IntN(2)))
	c.logf("every node redirects port %d to %s", quietPort, to)
	route := func(on string) (err error) {
		for _, n := range c.nodes {
			err = errors.Join(err, n.Sysctl("net/ipv4/ip_forward", on), n.Sysctl("net/ipv4/conf/eth0/route_localnet", on))
		}
		return err
	}
	redirect := fmt.Sprintf("fib daddr type local tcp dport %d dnat to %s", quietPort, to)
	err := errors.Join(route("1"), c.nft(c.nodes, `table ip containers {
		chain arriving { type nat hook prerouting priority -100; `+redirect+`; }
		chain leaving { type nat hook output priority -100; `+redirect+`; }
		chain routed { type nat hook postrouting priority 100; ct status dnat masquerade; }
	}`))
	return func() error { return errors.Join(c.nft(c.nodes, "delete table ip containers"), route("0")) }, err
}

// reloadFirewall gives one node or all a firewall that passes everything, and then reloads it.
func (c *Cluster) reloadFirewall() (heal func() error, err error) {
	nodes := []*cluster.Node{c.victim(false)}
	if c.rng.IntN(2) == 0 {
		nodes = c.nodes
	}
	for _, n := range nodes {
		err = errors.Join(err, startTracking(n.Host))
	}
	time.Sleep(pickUp)
	c.logf("the firewall of %v is reloaded", nodes)
	for _, n := range nodes {
		err = errors.Join(err, raiseFirewall(n.Host))
	}
	return func() error { return c.nft(nodes, "flush ruleset") }, err
}

// pickUp is the time in which each of etcd's streams carries a heartbeat, and so gets tracked.
// Only their server speaks, which a firewall drops unless it knows the connection.
const pickUp = 2 * time.Second

// startTracking begins with no tracked connections, as a host's first firewall does. The kernel
// stops tracking when an earlier fault's rules go, but keeps the entries of closed connections for
// up to two minutes. A later connection with the same ports would be dropped as invalid.
func startTracking(host *lab.Host) error {
	if err := host.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }); err != nil {
		return fmt.Errorf("flushing the tracked connections of %s: %w", host.Name, err)
	}
	return loadRules(host, "table inet wall { chain in { type filter hook input priority 0; ct state established accept; }; }")
}

// raiseFirewall flushes all rules, as nftables.service does. Its own rules then drop, in
// both directions, whatever the manual does not say to allow.
func raiseFirewall(host *lab.Host) error {
	own := fmt.Sprintf("%d-%d", config.DefaultPorts, config.DefaultPorts+config.PortCount-1)
	allow := func(ports string) string {
		return fmt.Sprintf("ct state established,related accept; meta l4proto {icmp, ipv6-icmp} accept; "+
			"meta l4proto {tcp, udp} th dport {%s, 20000-29999, %s} accept;", own, ports)
	}
	return loadRules(host, `flush ruleset
	table inet wall {
		chain in { type filter hook input priority 0; policy drop; iif lo accept; `+allow(fmt.Sprint("53, 80, ", quietPort))+` }
		chain out { type filter hook output priority 0; policy drop; oif lo accept; `+allow("8080")+` }
	}`)
}

// ErrBlamed is a sound backend that a node has declared unreachable.
var ErrBlamed = errors.New("a backend is blamed for a node's own shortage")

// blameless returns a check that a node has declared no backend unreachable since this call.
func (c *Cluster) blameless(n *cluster.Node) func() error {
	count := func() int { return strings.Count(c.journals[n].text(), "backend-unreachable") }
	before := count()
	return func() error {
		if count() > before {
			return fmt.Errorf("%w, by %s", ErrBlamed, n.Name)
		}
		return nil
	}
}

// exhaustPorts leaves a node few source ports, and lets another program take them all.
func (c *Cluster) exhaustPorts() (func() error, error) {
	const key, first, last = "net/ipv4/ip_local_port_range", 40000, 40063
	n := c.victim(false)
	c.logf("%s runs out of source ports", n.Name)
	blameless := c.blameless(n)
	var taken []io.Closer
	for port := first; port <= last; port++ {
		if listener, err := n.Listen("tcp", fmt.Sprint(":", port)); err == nil { // else it is in use already
			taken = append(taken, listener)
		}
	}
	heal := func() error { return errors.Join(n.Sysctl(key, "32768 60999"), closeAll(taken), blameless()) }
	return heal, n.Sysctl(key, fmt.Sprint(first, last))
}

// exhaustDescriptors has silent clients of one kind open more connections than a node has descriptors.
func (c *Cluster) exhaustDescriptors() (func() error, error) {
	kinds := []netip.AddrPort{netip.AddrPortFrom(front, quietPort), netip.AddrPortFrom(front, 53), netip.AddrPortFrom(apps, 80)}
	target := kinds[c.rng.IntN(len(kinds))]
	n, err := c.holder(target.Addr())
	if err != nil {
		return nil, err
	}
	c.logf("clients of %s take the descriptors of %s", target, n.Name)
	blameless := c.blameless(n)
	ctx, cancel := context.WithTimeout(c.load.ctx, c.scaled(2*time.Second))
	defer cancel()
	var held []io.Closer
	for range fileLimit + 100 {
		if conn, err := c.observer.Dial(ctx, "tcp", target.String()); err == nil { // else it was turned away
			held = append(held, conn)
		}
	}
	return func() error { return errors.Join(closeAll(held), blameless()) }, nil
}

func closeAll(all []io.Closer) (err error) {
	for _, one := range all {
		err = errors.Join(err, one.Close())
	}
	return err
}

// jamLog stops the reader of a node's log, and then gives the node something to say:
// a new config, or its worker's crash.
func (c *Cluster) jamLog() (func() error, error) {
	n, crash := c.victim(true), c.rng.IntN(2) == 0
	c.logf("the reader of %s's log is stuck", n.Name)
	free := c.journals[n].jam()
	if _, err := c.apply(); err != nil || !crash {
		return free, err
	}
	c.logf("its worker crashes")
	c.journals[n].dumped = true
	return free, n.SignalWorkers(syscall.SIGQUIT)
}

func imageOf(n *cluster.Node) string { return filepath.Join(n.Dir(), "image") }

func copyFolder(from, to string) error {
	if out, err := exec.Command("cp", "-a", "--sparse=always", from+"/.", to).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

// takeImage copies the disk of a node that is off or frozen.
func (c *Cluster) takeImage(n *cluster.Node) error {
	if err := os.RemoveAll(imageOf(n)); err != nil {
		return err
	}
	return copyFolder(n.DataDir(), imageOf(n))
}

// rollBack reverts a node's disk to its last loss of power, or else to a moment ago.
func (c *Cluster) rollBack() (func() error, error) {
	n := c.victim(true)
	if _, err := os.Stat(imageOf(n)); err != nil {
		c.logf("%s is paused for an image of its disk", n.Name)
		if err := errors.Join(n.SignalAll(syscall.SIGSTOP), c.takeImage(n), n.SignalAll(syscall.SIGCONT)); err != nil {
			return nil, err
		}
		time.Sleep(2 * time.Second) // for writes that the image lacks
	}
	c.logf("%s loses power, and its disk is rolled back", n.Name)
	if err := c.cutPower(n); err != nil {
		return nil, err
	}
	return func() error { return c.boot(n) }, errors.Join(erase(n), copyFolder(imageOf(n), n.DataDir()))
}
