// Command postgres puts the preset postgres through faults of its primary, under a
// write loop, and then the same Patroni on etcd, HAProxy and keepalived.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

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

var systems = map[string]func() system{
	"drover":       func() system { return &withDrover{} },
	"conventional": func() system { return &conventional{} },
}

func main() {
	only := flag.String("only", "drover,conventional", "the `systems` to run")
	chosen := flag.String("faults", "switchover,power-cut,partition,freeze", "the `faults` to deal")
	rounds := flag.Int("rounds", 1, "how often to deal each")
	async := flag.Bool("async", false, "turn synchronous replication off before the partition, to see the audit fail")
	flag.Parse()
	names, faultNames := strings.Split(*only, ","), strings.Split(*chosen, ",")
	dealt := slices.DeleteFunc(faults, func(f fault) bool { return !slices.Contains(faultNames, f.name) })
	if slices.ContainsFunc(names, func(name string) bool { return systems[name] == nil }) || len(dealt) != len(faultNames) || flag.NArg() > 0 {
		harness.Misused(errors.New("it takes no arguments, and only the systems and faults that -help lists"))
	}
	harness.Main(func(ctx context.Context, env harness.Env) error {
		go reapServers(ctx)
		var errs []error
		for _, f := range slices.Repeat(dealt, *rounds) {
			for _, name := range names {
				o, err := measure(ctx, env, trial{system: systems[name](), async: *async}, f)
				if err != nil {
					return fmt.Errorf("%s, %s: %w", name, f.name, err)
				}
				fmt.Printf("%-12s  %-10s  outage %4.1f s; rejoined: %t; %d rows confirmed, %d lost, %d confirmed twice\n",
					name, f.name, o.outage.Seconds(), o.rejoined, o.Confirmed, o.Lost, o.Twice)
				if name == "drover" && !o.sound() {
					errs = append(errs, fmt.Errorf("drover has broken its promise in a %s", f.name))
				}
			}
		}
		return errors.Join(errs...)
	})
}

// measure deals one fault to new machines, as it may leave a database beyond repair.
func measure(ctx context.Context, env harness.Env, t trial, f fault) (outcome, error) {
	dir, err := os.MkdirTemp(env.Dir, "")
	if err != nil {
		return outcome{}, err
	}
	if err := os.Chmod(dir, 0o755); err != nil { // PostgreSQL does not run as root
		return outcome{}, err
	}
	if t.lab, err = lab.New(dir); err != nil {
		return outcome{}, err
	}
	defer t.lab.Close()
	if err := t.start(ctx, env.Drover); err != nil {
		return outcome{}, err
	}
	defer t.ledger.Stop()
	return t.suffer(ctx, f)
}
