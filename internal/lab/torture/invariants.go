package torture

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/lab/cluster"
	"drover/internal/phrase"
)

// The invariants, as their violations.
var (
	ErrHolders     = errors.New("an address has not exactly one holder")
	ErrWriteLost   = errors.New("an acknowledged write is lost")
	ErrPlacement   = errors.New("a hard placement rule is broken")
	ErrOverlap     = errors.New("exclusive replicas overlap")
	ErrCrash       = errors.New("drover crashed")
	ErrAddressLeak = errors.New("an address is leaked")
	ErrRuleLeak    = errors.New("a firewall rule is leaked")
	ErrProcessLeak = errors.New("a process is leaked")
	ErrFileLeak    = errors.New("descriptors are leaked")
	ErrRoutineLeak = errors.New("goroutines are leaked")
)

// An invariant returns what is amiss now. That may pass, unless it is final.
type invariant func(context.Context) error

type final struct{ error }

func (f final) Unwrap() error { return f.error }

// Check waits until every invariant holds, and fails with the first that does
// not within the given time.
func (c *Cluster) Check(ctx context.Context, within time.Duration) error {
	deadline := time.Now().Add(within)
	if err := c.load.awaitAnswers(ctx, time.Now(), within); err != nil {
		return err
	}
	return c.await(ctx, time.Until(deadline).Round(time.Second), c.invariants()...)
}

// invariants has those first that a wait cannot mend, and again last, for what
// happened meanwhile.
func (c *Cluster) invariants() []invariant {
	return []invariant{
		c.noCrash, c.noOverlap, c.addressesHeld, c.storeWhole, c.replicasPlaced, c.noStrayProcess, c.noStrayAddress,
		c.noGrowth, c.load.writesKept, c.noOverlap, c.noCrash,
	}
}

// await returns after a pass in which all hold. Until the one that failed last holds, it alone is asked.
func (c *Cluster) await(ctx context.Context, within time.Duration, all ...invariant) error {
	var awaited []invariant
	for deadline := time.Now().Add(within); ; time.Sleep(min(c.scaled(200*time.Millisecond), 500*time.Millisecond)) {
		var err error
		for _, holds := range slices.Concat(awaited, all) {
			attempt, cancel := context.WithTimeout(ctx, c.scaled(10*time.Second))
			err = holds(attempt)
			cancel()
			if err != nil {
				awaited = []invariant{holds}
				break
			}
		}
		if err == nil || errors.As(err, new(final)) || ctx.Err() != nil {
			return err
		}
		if !time.Now().Before(deadline) {
			return fmt.Errorf("after %v: %w", within, err)
		}
	}
}

func (c *Cluster) noCrash(context.Context) error {
	for _, n := range c.nodes {
		if !n.Alive() || c.journals[n].showsCrash() {
			return final{fmt.Errorf("%w on %s", ErrCrash, n.Name)}
		}
	}
	return nil
}

func (c *Cluster) floating() map[string][]netip.Addr {
	ips := map[string][]netip.Addr{"front": {front, front6}, "apps": {apps}, "outer": {outer}}
	if c.settings.spare {
		ips["spare"] = []netip.Addr{spare}
	}
	return ips
}

// addressesHeld asks the link, and holds the nodes' own word against that.
func (c *Cluster) addressesHeld(ctx context.Context) error {
	status, err := cluster.Settled(ctx, c.nodes...)
	if err != nil {
		return err
	}
	for name, ips := range c.floating() {
		holder, err := cluster.Holder(status, name, c.nodes)
		if err != nil {
			return err
		}
		for _, ip := range ips {
			answering, err := c.witness(ip).Solicit(ip)
			if err != nil {
				return err
			}
			if !slices.Equal(answering, []*lab.Host{holder.Host}) {
				return fmt.Errorf("%w: %v answer for %s, and status names %s", ErrHolders, answering, ip, holder.Name)
			}
		}
	}
	return nil
}

func (c *Cluster) storeWhole(ctx context.Context) error {
	_, err := cluster.StoreWhole(ctx, size, 0, c.nodes...)
	return err
}

// replicasPlaced waits for the services to rest, and then looks at the processes.
func (c *Cluster) replicasPlaced(ctx context.Context) error {
	running := map[string][]string{} // the nodes of each service's replicas
	for _, n := range c.nodes {
		all, err := processes(n)
		if err != nil {
			return err
		}
		for _, p := range all {
			if p.kind == replica {
				running[p.service] = append(running[p.service], n.Name)
			}
		}
	}
	if broken := brokenRule(running); broken != "" {
		return fmt.Errorf("%w: %s: %v", ErrPlacement, broken, running)
	}
	status, err := c.veteran.Ask(ctx)
	if err != nil {
		return err
	}
	for name, want := range map[string]int{"web": c.settings.replicas, "db": dbReplicas, "ledger": 1} {
		i := slices.IndexFunc(status.Services, func(s api.Service) bool { return s.Name == name })
		if i < 0 || status.Services[i].State != api.ServiceSteady || status.Services[i].Ready != want || len(running[name]) != want {
			return fmt.Errorf("%s should have %d replicas, and runs on %v; status has %+v", name, want, running[name], status.Services[max(i, 0):i+1])
		}
	}
	return nil
}

func brokenRule(running map[string][]string) string {
	repeats := func(values []string) bool {
		return len(slices.Compact(slices.Sorted(slices.Values(values)))) < len(values)
	}
	dbZones := phrase.Each(running["db"], func(node string) string { return zones[node] })
	switch {
	case repeats(running["web"]):
		return "max_per of web"
	case repeats(dbZones):
		return "majority of db"
	case slices.ContainsFunc(running["ledger"], func(node string) bool { return zones[node] != ledgerZone }):
		return "where of ledger"
	case slices.ContainsFunc(running["ledger"], func(node string) bool { return slices.Contains(running["db"], node) }):
		return "conflicts of db"
	}
	return ""
}

// noOverlap reads the ledger, in which each run must end before the next begins,
// and no fencing number may fall.
func (c *Cluster) noOverlap(context.Context) error {
	text, err := os.ReadFile(c.ledger())
	if err != nil {
		return err
	}
	var (
		last          string
		fence, began  int64
		number, start int64
	)
	for line := range strings.Lines(string(text)) {
		if line == last || !strings.HasSuffix(line, "\n") {
			continue
		}
		if _, err := fmt.Sscan(line, &number, &start); err != nil {
			return final{fmt.Errorf("the ledger has the line %q: %w", line, err)}
		}
		if number < fence || start < began {
			return final{fmt.Errorf("%w: in the ledger, %q follows %q", ErrOverlap, line, last)}
		}
		last, fence, began = line, number, start
	}
	return nil
}
