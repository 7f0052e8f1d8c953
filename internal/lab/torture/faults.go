package torture

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"drover/internal/config"
	"drover/internal/lab"
	"drover/internal/lab/cluster"
)

// A fault harms the cluster, and returns what ends the harm. It leaves the
// clients three nodes that reach each other, so every flow has a bound.
type fault struct {
	name    string
	inflict func(*Cluster) (heal func() error, err error)
	bounds  Outages
	moves   int // the most that each address may make
	traits  trait
}

type trait int

const (
	instant trait = 1 << iota // it has nothing to heal, so nothing is gained by waiting
	slow                      // it bites only once checks have failed a few times
	gentle                    // it must break no connection
	refuses                   // a node may turn new connections away until it heals
)

// deadLinkOutage is long, as the nodes go on hearing each other and must compare what they reach.
const deadLinkOutage = 10 * time.Second

func faults() []fault {
	const ms, s = time.Millisecond, time.Second
	// A store elects a leader within 3 s, unless the vote splits.
	var (
		unnoticed = bounds(250*ms, 1*s, 2*s)
		storeOnly = bounds(250*ms, 1*s, 8*s)
		failover  = bounds(500*ms, 2*s, 8*s)
		stalled   = bounds(1*s, 2*s, 8*s)
		unsure    = bounds(2*s, 4*s, 8*s) // nodes must find out who is at fault
	)
	deadLink := unnoticed
	deadLink[outerConnections] = deadLinkOutage
	return []fault{
		{"power-off", powerOff(nil), failover, 1, 0},
		{"power-off-two", twice(powerOff(nil)), unsure, 2, 0},
		{"address-change", powerOff((*Cluster).renumber), failover, 1, 0},
		{"wiped-disk", powerOff((*Cluster).wipe), failover, 1, 0},
		{"rolled-back-disk", (*Cluster).rollBack, failover, 2, 0}, // a pause for the image may cause the other
		{"full-disk", (*Cluster).fillDisk, storeOnly, 0, gentle},
		{"kill-keeper", (*Cluster).killKeeper, failover, 1, 0},
		{"kill-process", (*Cluster).killProcess, failover, 1, instant},
		{"freeze-node", freeze(true), failover, 1, 0},
		{"freeze-process", freeze(false), stalled, 1, 0},
		{"partition", (*Cluster).partition, unsure, 2, 0},
		{"one-way", (*Cluster).oneWay, unsure, 2, 0},
		{"packet-loss", (*Cluster).losePackets, unsure, 0, 0},
		{"dead-service-link", (*Cluster).deadLink, deadLink, 1, 0},
		{"link-blink", (*Cluster).blink, unsure, 1, 0},
		{"shared-nat-rule", (*Cluster).shareNAT, unnoticed, 1, slow | gentle},
		{"firewall-reload", (*Cluster).reloadFirewall, unnoticed, 0, gentle},
		{"exhausted-ports", (*Cluster).exhaustPorts, storeOnly, 1, slow | gentle | refuses},
		{"exhausted-descriptors", (*Cluster).exhaustDescriptors, unnoticed, 0, slow | gentle | refuses},
		{"stuck-log", (*Cluster).jamLog, stalled, 1, 0},
		{"apply", (*Cluster).apply, unnoticed, 0, instant | gentle},
		{"drain", (*Cluster).drain, unnoticed, 1, 0},
	}
}

// FaultNames lists the kinds of fault.
func FaultNames() (names []string) {
	for _, f := range faults() {
		names = append(names, f.name)
	}
	return names
}

func chosen(names []string) ([]fault, error) {
	for _, name := range names {
		if !slices.Contains(FaultNames(), name) {
			return nil, fmt.Errorf("no fault is named %q", name)
		}
	}
	return slices.DeleteFunc(faults(), func(f fault) bool { return len(names) > 0 && !slices.Contains(names, f.name) }), nil
}

// victim picks a running node, and more often than not the holder of front.
// It draws the same numbers whoever that is, so that a seed gives one series.
func (c *Cluster) victim(mortal bool) *cluster.Node {
	order, aim := c.rng.Perm(size), c.rng.IntN(3) > 0
	var candidates []*cluster.Node
	for _, i := range order {
		if n := c.nodes[i]; n.Running() && (!mortal || n != c.veteran) {
			candidates = append(candidates, n)
		}
	}
	holders, _ := c.Holders(front) // without an answer, any node will do
	if i := slices.IndexFunc(candidates, func(n *cluster.Node) bool { return slices.Contains(holders, n.Host) }); aim && i >= 0 {
		return candidates[i]
	}
	if aim && slices.Contains(holders, c.veteran.Host) { // or it would hold front for good
		_, err := c.veteran.CLI("move", "front", candidates[0].Name)
		c.logf("front is moved to %s; error: %v", candidates[0].Name, err)
		if err == nil {
			c.moves.excuse(front, front6) // it is not the fault's doing
		}
	}
	return candidates[0]
}

func powerOff(meanwhile func(*Cluster, *cluster.Node) error) func(*Cluster) (func() error, error) {
	return func(c *Cluster) (func() error, error) {
		n := c.victim(true)
		c.logf("%s loses power", n.Name)
		boot := func() error { return c.boot(n) }
		if err := errors.Join(c.cutPower(n), c.takeImage(n)); err != nil || meanwhile == nil {
			return boot, err
		}
		return boot, meanwhile(c, n)
	}
}

func twice(inflict func(*Cluster) (func() error, error)) func(*Cluster) (func() error, error) {
	return func(c *Cluster) (func() error, error) {
		first, firstErr := inflict(c)
		second, secondErr := inflict(c)
		return func() error { return errors.Join(first(), second()) }, errors.Join(firstErr, secondErr)
	}
}

func (c *Cluster) renumber(n *cluster.Node) error {
	for taken := true; taken; {
		c.nextNumber = 20 + (c.nextNumber-19)%80
		taken = slices.ContainsFunc(c.nodes, func(n *cluster.Node) bool { return n.IP() == c.LAN.Addr(c.nextNumber) })
	}
	if err := n.Renumber(c.nextNumber); err != nil {
		return err
	}
	c.logf("it will come back as %s", n.IP())
	c.load.stores[slices.Index(c.nodes, n)].SetEndpoints("https://" + netip.AddrPortFrom(n.IP(), config.DefaultPorts.Gateway()).String())
	return nil
}

func (c *Cluster) wipe(n *cluster.Node) error {
	c.logf("its disk is wiped")
	return erase(n)
}

func erase(n *cluster.Node) error {
	entries, err := os.ReadDir(n.DataDir())
	for _, e := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(n.DataDir(), e.Name())))
	}
	return err
}

// fillDisk also has the cluster write, as a full disk does no harm before that.
func (c *Cluster) fillDisk() (func() error, error) {
	n := c.victim(true)
	c.logf("the disk of %s fills up", n.Name)
	filler := filepath.Join(n.DataDir(), "filler")
	if err := os.WriteFile(filler, make([]byte, diskSize), 0o600); !errors.Is(err, syscall.ENOSPC) {
		return nil, errors.Join(errors.New("the disk did not fill up"), err)
	}
	c.load.ballast(slices.Index(c.nodes, c.veteran))
	_, err := c.apply()
	return func() error { return os.Remove(filler) }, err
}

func (c *Cluster) killKeeper() (func() error, error) {
	n := c.victim(true)
	c.logf("the keeper of %s is killed", n.Name)
	return n.Start, n.Kill()
}

// killProcess kills a worker, a store, a guard or a replica.
func (c *Cluster) killProcess() (func() error, error) {
	n := c.victim(true)
	p, err := c.anyProcess(n, func(p process) bool { return p.pid != n.Keeper.PID() })
	if err != nil {
		return nil, err
	}
	c.logf("%v on %s is killed", p, n.Name)
	return nothing, send(p.pid, syscall.SIGKILL)
}

func freeze(whole bool) func(*Cluster) (func() error, error) {
	return func(c *Cluster) (func() error, error) {
		n := c.victim(true) // drover itself ends a child that stays frozen
		thaw := func() error { return n.SignalAll(syscall.SIGCONT) }
		if whole {
			c.logf("every process on %s freezes", n.Name)
			return thaw, n.SignalAll(syscall.SIGSTOP)
		}
		p, err := c.anyProcess(n, func(process) bool { return true })
		if err != nil {
			return nil, err
		}
		c.logf("%v on %s freezes", p, n.Name)
		return thaw, send(p.pid, syscall.SIGSTOP)
	}
}

// anyProcess picks a kind of process first, so that replicas do not crowd out the rest.
func (c *Cluster) anyProcess(n *cluster.Node, fits func(process) bool) (process, error) {
	kinds, which := c.rng.Perm(int(processKinds)), c.rng.Int()
	all, err := processes(n)
	for _, kind := range kinds {
		if some := slices.DeleteFunc(slices.Clone(all), func(p process) bool { return p.kind != processKind(kind) || !fits(p) }); len(some) > 0 {
			return some[which%len(some)], nil
		}
	}
	return process{}, errors.Join(fmt.Errorf("%s runs nothing", n.Name), err)
}

func send(pid int, signal syscall.Signal) error {
	if err := syscall.Kill(pid, signal); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}

// minority returns one or two nodes, and the other nodes.
func (c *Cluster) minority() (few, rest []*lab.Host) {
	first, second, two := c.victim(false), c.nodes[c.rng.IntN(size)], c.rng.IntN(2) == 0
	for _, n := range c.nodes {
		if n == first || two && n == second {
			few = append(few, n.Host)
		} else {
			rest = append(rest, n.Host)
		}
	}
	return few, rest
}

// partition leaves the clients with the majority, or lets them reach both sides.
func (c *Cluster) partition() (func() error, error) {
	few, rest := c.minority()
	if c.rng.IntN(3) > 0 {
		rest = append(rest, c.client)
	}
	c.logf("%v are cut off from %v", few, rest)
	return c.Heal, c.Partition(few, rest)
}

// oneWay makes a node deaf or mute, or loses one direction between two groups.
func (c *Cluster) oneWay() (_ func() error, err error) {
	from, to := c.minority()
	if c.rng.IntN(2) == 0 {
		from, to = from[:1], slices.Concat(from[1:], to, []*lab.Host{c.client, c.observer})
	}
	if c.rng.IntN(2) == 0 {
		from, to = to, from
	}
	c.logf("frames from %v to %v are lost", from, to)
	for _, a := range from {
		for _, b := range to {
			err = errors.Join(err, c.Cut(a, b))
		}
	}
	return c.Heal, err
}

func (c *Cluster) losePackets() (func() error, error) {
	percent := []int{1, 2, 5, 10}[c.rng.IntN(4)]
	c.logf("%d%% of all frames are lost", percent)
	return c.Heal, c.Lose(percent)
}

// apply changes the config as an operator with a tool like Ansible does: the
// file on every node, and then the cluster.
func (c *Cluster) apply() (_ func() error, err error) {
	n := c.nodes[c.rng.IntN(size)]
	more := c.rng.IntN(2)
	switch c.rng.IntN(3) {
	case 0:
		c.settings.replicas = 3 + (c.settings.replicas-2+more)%3
	case 1:
		c.settings.version++
	default:
		c.settings.spare = !c.settings.spare
	}
	c.logf("%s applies %+v", n.Name, c.settings)
	for _, n := range c.nodes {
		err = errors.Join(err, n.Configure(c.config()))
	}
	if err == nil {
		_, err = n.CLI("apply", n.ConfigFile())
	}
	return nothing, err
}

func (c *Cluster) drain() (func() error, error) {
	n, by := c.victim(false), c.nodes[c.rng.IntN(size)]
	c.logf("%s drains %s", by.Name, n.Name)
	out, err := by.CLI("drain", "--force", n.Name) // ledger may have no other place
	c.logf("%s", strings.TrimSpace(out))
	return func() error { _, err := by.CLI("resume", n.Name); return err }, err
}

func nothing() error { return nil }
