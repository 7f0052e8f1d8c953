package lab

import (
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A cut loses every frame that one host sends to another.
type cut struct{ from, to *Host }

// Unplug pulls the cable: the host sees its carrier go.
func (i *Interface) Unplug() error { return i.setUnplugged(true) }

// Plug undoes Unplug.
func (i *Interface) Plug() error { return i.setUnplugged(false) }

// Block makes the switch port lose every frame, while the carrier stays.
func (i *Interface) Block() error { return i.setBlocked(true) }

// Unblock undoes Block.
func (i *Interface) Unblock() error { return i.setBlocked(false) }

// Unplug pulls all the host's cables.
func (h *Host) Unplug() error { return h.eachInterface((*Interface).Unplug) }

// Plug undoes Unplug.
func (h *Host) Plug() error { return h.eachInterface((*Interface).Plug) }

// Block makes all the host's switch ports lose every frame, while the carrier stays.
func (h *Host) Block() error { return h.eachInterface((*Interface).Block) }

// Unblock undoes Block.
func (h *Host) Unblock() error { return h.eachInterface((*Interface).Unblock) }

func (h *Host) eachInterface(fn func(*Interface) error) error {
	for _, i := range h.Interfaces() {
		if err := fn(i); err != nil {
			return err
		}
	}
	return nil
}

func (i *Interface) setUnplugged(unplugged bool) error {
	i.host.lab.mu.Lock()
	defer i.host.lab.mu.Unlock()
	i.unplugged = unplugged
	switch {
	case !i.host.Running():
		return nil
	case unplugged:
		return i.onPort(netlink.LinkSetDown)
	default:
		return i.raisePort()
	}
}

func (i *Interface) setBlocked(blocked bool) error {
	i.host.lab.mu.Lock()
	defer i.host.lab.mu.Unlock()
	i.blocked = blocked
	return i.host.lab.filter()
}

// Partition stops frames between the hosts of a and those of b. A host in
// neither group still reaches both.
func (l *Lab) Partition(a, b []*Host) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, x := range a {
		for _, y := range b {
			l.cuts = append(l.cuts, cut{x, y}, cut{y, x})
		}
	}
	return l.filter()
}

// Cut stops frames in one direction only.
func (l *Lab) Cut(from, to *Host) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cuts = append(l.cuts, cut{from, to})
	return l.filter()
}

// Lose makes the switch lose so many of every hundred frames, at random.
func (l *Lab) Lose(percent int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.loss = percent
	return l.filter()
}

// Heal undoes every Partition and Cut, and Lose, at one instant.
func (l *Lab) Heal() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cuts, l.loss = nil, 0
	return l.filter()
}

// filter rewrites the switch's table "bridge lab" in one transaction.
func (l *Lab) filter() error {
	return l.Switch.Do(func() error {
		conn, err := nftables.New()
		if err != nil {
			return err
		}
		table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyBridge, Name: "lab"})
		conn.FlushTable(table)
		chain := func(name string, hook *nftables.ChainHook) *nftables.Chain {
			return conn.AddChain(&nftables.Chain{
				Table: table, Name: name, Type: nftables.ChainTypeFilter,
				Hooknum: hook, Priority: nftables.ChainPriorityFilter,
			})
		}
		drop := func(c *nftables.Chain, match ...expr.Any) {
			conn.AddRule(&nftables.Rule{Table: table, Chain: c, Exprs: append(match, &expr.Verdict{Kind: expr.VerdictDrop})})
		}
		// A blocked port is filtered before the bridge learns MACs from it.
		arriving := chain("arriving", nftables.ChainHookPrerouting)
		crossing := chain("crossing", nftables.ChainHookForward)
		for _, h := range l.hosts {
			for _, i := range h.interfaces {
				if i.blocked {
					drop(arriving, matchPort(expr.MetaKeyIIFNAME, i)...)
					drop(crossing, matchPort(expr.MetaKeyOIFNAME, i)...)
				}
			}
		}
		for _, c := range l.cuts {
			for _, from := range c.from.interfaces {
				for _, to := range c.to.interfaces {
					drop(crossing, append(matchPort(expr.MetaKeyIIFNAME, from), matchPort(expr.MetaKeyOIFNAME, to)...)...)
				}
			}
		}
		if l.loss > 0 {
			// The number fits the register's low byte, so bytes compare as numbers do.
			drop(crossing,
				&expr.Numgen{Register: 1, Type: unix.NFT_NG_RANDOM, Modulus: 100},
				&expr.Cmp{Op: expr.CmpOpLt, Register: 1, Data: binaryutil.NativeEndian.PutUint32(uint32(l.loss))})
		}
		if err := conn.Flush(); err != nil {
			return fmt.Errorf("filter the switch: %w", err)
		}
		return nil
	})
}

func matchPort(direction expr.MetaKey, i *Interface) []expr.Any {
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, i.Port)
	return []expr.Any{
		&expr.Meta{Key: direction, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: name},
	}
}
