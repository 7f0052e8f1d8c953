// Command postgres puts the preset postgres through faults of its primary, under a
// write loop, and then the same Patroni on etcd, HAProxy and keepalived.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"drover/bench/internal/harness"
	"drover/internal/lab"
	"drover/internal/lab/pglab"
)

// A system is what runs on the machines beside PostgreSQL.
type system interface {
	install(db *pglab.Database) error
	// boot starts everything on a machine that has power.
	boot(host *lab.Host) error
	// prepare waits until it is ready for a fault.
	prepare(ctx context.Context) error
}

func main() {
	only := flag.String("only", "", "run only `drover` or `conventional`")
	async := flag.Bool("async", false, "turn synchronous replication off before the partition, to see the audit fail")
	flag.Parse()
	if !slices.Contains([]string{"", "drover", "conventional"}, *only) || flag.NArg() > 0 {
		harness.Misused(errors.New("it takes no arguments, and -only is drover or conventional"))
	}
	harness.Main(func(ctx context.Context, env harness.Env) error {
		go reapServers(ctx)
		var errs []error
		if *only != "conventional" {
			errs = append(errs, measure(ctx, env, "drover", &withDrover{}, *async))
		}
		if *only != "drover" {
			errs = append(errs, measure(ctx, env, "conventional", &conventional{}, *async))
		}
		return errors.Join(errs...)
	})
}

func measure(ctx context.Context, env harness.Env, name string, s system, async bool) error {
	dir := filepath.Join(env.Dir, name)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	l, err := lab.New(dir)
	if err != nil {
		return err
	}
	defer l.Close()
	t := trial{lab: l, system: s, async: async}
	if err := t.start(ctx, env.Drover); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	defer t.ledger.Stop()
	for _, f := range faults {
		outage, held, err := t.suffer(ctx, f)
		if err != nil {
			return fmt.Errorf("%s, %s: %w", name, f.name, err)
		}
		fmt.Printf("%-12s  %-10s  outage %5.1f s  (the primary held the address: %t)\n", name, f.name, outage.Round(100*time.Millisecond).Seconds(), held)
	}
	audit, err := t.ledger.Audit(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("%-12s  %d rows confirmed, %d lost, %d confirmed twice\n", name, audit.Confirmed, audit.Lost, audit.Twice)
	if audit.Lost+audit.Twice > 0 {
		return fmt.Errorf("%s has broken its promise", name)
	}
	return nil
}
