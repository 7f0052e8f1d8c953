package torture

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"time"

	"drover/internal/config"
)

// A sabotage breaks one invariant behind drover's back.
type sabotage struct {
	breaks error
	commit func(context.Context, *Cluster) (undo func() error, err error)
}

// The last ones cannot be undone, and hide those that Check looks at later.
func sabotages() []sabotage {
	return []sabotage{
		{ErrHolders, func(_ context.Context, c *Cluster) (func() error, error) {
			return func() error { return c.client.RemoveAddress(apps) }, c.client.AddAddress(netip.PrefixFrom(apps, 32))
		}},
		{ErrAddressLeak, func(_ context.Context, c *Cluster) (func() error, error) {
			stray := netip.MustParseAddr("203.0.113.9")
			return func() error { return c.veteran.RemoveAddress(stray) }, c.veteran.AddAddress(netip.PrefixFrom(stray, 32))
		}},
		{ErrRuleLeak, func(_ context.Context, c *Cluster) (func() error, error) {
			nft := func(command string) error { _, err := c.veteran.Run(exec.Command("nft", command)); return err }
			return func() error { return nft("delete table inet stray") }, nft("table inet stray { chain stray { accept; }; }")
		}},
		{ErrProcessLeak, func(_ context.Context, c *Cluster) (func() error, error) {
			return c.smuggle(exec.Command("sleep", "3600"))
		}},
		{ErrPlacement, func(_ context.Context, c *Cluster) (func() error, error) {
			self, _ := os.Executable() // the start fails without it
			db := exec.Command(self)   // every zone has one already
			db.Env = []string{roleVariable + "=server", "DROVER_SERVICE=db"}
			return c.smuggle(db)
		}},
		{ErrFileLeak, holdConnections},
		{ErrRoutineLeak, holdConnections},
		{ErrWriteLost, func(ctx context.Context, c *Cluster) (func() error, error) {
			c.load.mu.Lock()
			key := c.load.acked[0]
			c.load.mu.Unlock()
			_, err := c.load.stores[0].Delete(ctx, key)
			return nothing, err
		}},
		{ErrOverlap, func(_ context.Context, c *Cluster) (func() error, error) {
			self, _ := os.Executable()
			second := exec.Command(self)
			second.Env = []string{roleVariable + "=ledger", "LEDGER=" + c.ledger(), "DROVER_FENCE=0"}
			_, err := c.observer.Start(second)
			return nothing, err
		}},
	}
}

// ProveChecker breaks one invariant after another, and fails unless Check names
// each. The cluster is of no use afterwards.
func (c *Cluster) ProveChecker(ctx context.Context) error {
	if err := c.proveBounds(ctx); err != nil {
		return c.failure(err)
	}
	for _, s := range sabotages() {
		c.logf("on purpose: %v", s.breaks)
		undo, err := s.commit(ctx, c)
		if err != nil {
			return c.failure(err)
		}
		for deadline := time.Now().Add(c.scaled(10 * time.Second)); ; time.Sleep(100 * time.Millisecond) {
			if err = c.await(ctx, 0, c.invariants()...); errors.Is(err, s.breaks) {
				break
			}
			if time.Now().After(deadline) || ctx.Err() != nil {
				return c.failure(errors.Join(fmt.Errorf("the checker does not find that %w", s.breaks), err))
			}
		}
		c.logf("the checker says: %v", err)
		if err := undo(); err != nil {
			return c.failure(err)
		}
	}
	return nil
}

// proveBounds deals a fault that claims to be harmless, and is not.
func (c *Cluster) proveBounds(ctx context.Context) error {
	c.logf("on purpose: a fault that does more than it may")
	_, err := c.suffer(ctx, fault{traits: instant | gentle, inflict: func(c *Cluster) (func() error, error) {
		n, err := c.holder(front)
		if err != nil {
			return nil, err
		}
		if _, err := n.CLI("move", "front"); err != nil {
			return nil, err
		}
		return nothing, n.SignalWorkers(syscall.SIGKILL)
	}})
	for _, want := range []error{ErrMoves, ErrBroken, ErrOutage} {
		if !errors.Is(err, want) {
			return errors.Join(fmt.Errorf("the checker does not find that %w", want), err)
		}
	}
	return nil
}

// smuggle starts a program on a node.
func (c *Cluster) smuggle(cmd *exec.Cmd) (undo func() error, err error) {
	p, err := c.veteran.Host.Start(cmd)
	return func() error { return p.Signal(os.Kill) }, err
}

// holdConnections keeps clients of a store's gateway waiting in their handshake.
func holdConnections(ctx context.Context, c *Cluster) (undo func() error, err error) {
	var held []net.Conn
	for range 200 {
		conn, err := c.observer.Dial(ctx, "tcp", netip.AddrPortFrom(c.veteran.IP(), config.DefaultPorts.Gateway()).String())
		if err != nil {
			return nil, err
		}
		held = append(held, conn)
	}
	return func() (err error) {
		for _, conn := range held {
			err = errors.Join(err, conn.Close())
		}
		return err
	}, nil
}
