package main

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/pglab"
)

// trial is three machines under a write loop.
type trial struct {
	lab    *lab.Lab
	system system
	async  bool
	db     *pglab.Database
	ledger *pglab.Ledger
}

// A fault strikes the primary, and is mended once another machine has taken over.
type fault struct {
	name   string
	strike func(ctx context.Context, t *trial, roles pglab.Roles) error
	mend   func(t *trial, victim *lab.Host) error
}

var faults = []fault{
	{"switchover", switchOver, func(*trial, *lab.Host) error { return nil }},
	{"power-cut", cutPower, restorePower},
	{"partition", cutOff, func(t *trial, _ *lab.Host) error { return t.lab.Heal() }},
	{"freeze", freeze, func(_ *trial, victim *lab.Host) error { return victim.SignalAll(syscall.SIGCONT) }},
}

func freeze(_ context.Context, _ *trial, roles pglab.Roles) error {
	return roles.Primary.SignalAll(syscall.SIGSTOP)
}

func switchOver(ctx context.Context, _ *trial, roles pglab.Roles) error {
	_, err := pglab.Patronictl(ctx, roles.Primary, "switchover", "--force", "--candidate", roles.Synchronous.Name)
	return err
}

func cutPower(_ context.Context, _ *trial, roles pglab.Roles) error { return roles.Primary.PowerOff() }

func restorePower(t *trial, victim *lab.Host) error {
	if err := victim.PowerOn(); err != nil {
		return err
	}
	return t.system.boot(victim)
}

// cutOff parts the primary from all others, the client too. Its own write loop stays with it.
func cutOff(ctx context.Context, t *trial, roles pglab.Roles) error {
	if t.async {
		if _, err := t.db.Query(ctx, pglab.PrimaryPort, "ALTER SYSTEM SET synchronous_commit = local"); err != nil {
			return err
		}
		if _, err := t.db.Query(ctx, pglab.PrimaryPort, "SELECT pg_reload_conf()"); err != nil {
			return err
		}
	}
	return t.lab.Partition([]*lab.Host{roles.Primary}, append(t.except(roles.Primary), t.db.Client))
}

func (t *trial) except(host *lab.Host) []*lab.Host {
	return slices.DeleteFunc(slices.Clone(t.db.Hosts), func(other *lab.Host) bool { return other == host })
}

func (t *trial) start(ctx context.Context, binary string) (err error) {
	var hosts []*lab.Host
	for _, name := range []string{"n1", "n2", "n3", "client"} {
		host, err := t.lab.AddHost(name)
		if err != nil {
			return err
		}
		hosts = append(hosts, host)
	}
	if t.db, err = pglab.Init(binary, hosts[:3], hosts[3]); err != nil {
		return err
	}
	if err := t.system.install(t.db); err != nil {
		return err
	}
	for _, host := range t.db.Hosts {
		if err := t.system.boot(host); err != nil {
			return err
		}
	}
	if _, err := t.db.Await(ctx); err != nil {
		return err
	}
	t.ledger, err = t.db.Write(ctx)
	return err
}

// rejoinLimit is how long a former primary gets to stream again.
const rejoinLimit = 90 * time.Second

// outcome is what a fault has done.
type outcome struct {
	outage   time.Duration // the longest time with no confirmed row, until all machines are back
	rejoined bool          // if not, the outage is that of the takeover alone
	pglab.Audit
}

func (o outcome) sound() bool { return o.rejoined && o.Lost+o.Twice == 0 }

func (t *trial) suffer(ctx context.Context, f fault) (o outcome, err error) {
	if err := t.system.prepare(ctx); err != nil {
		return o, err
	}
	before, err := t.db.Await(ctx)
	if err != nil {
		return o, err
	}
	if _, err := t.ledger.Outage(ctx); err != nil {
		return o, err
	}
	if err := f.strike(ctx, t, before); err != nil {
		return o, err
	}
	if err := t.db.AwaitPrimary(ctx, t.except(before.Primary)...); err != nil {
		return o, fmt.Errorf("no standby has taken over: %w", err)
	}
	if o.outage, err = t.ledger.Outage(ctx); err != nil {
		return o, err
	}
	if err := f.mend(t, before.Primary); err != nil {
		return o, err
	}
	if after, err := t.rejoin(ctx); err == nil {
		o.outage = max(o.outage, after)
		o.rejoined = true
	}
	o.Audit, err = t.ledger.Audit(ctx)
	return o, err
}

// rejoin waits until all three machines serve again, and returns the outage on the way.
func (t *trial) rejoin(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, rejoinLimit)
	defer cancel()
	if _, err := t.db.Await(ctx); err != nil {
		return 0, err
	}
	return t.ledger.Outage(ctx)
}
