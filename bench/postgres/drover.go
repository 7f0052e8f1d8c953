package main

import (
	"context"
	"slices"

	"drover/internal/lab"
	"drover/internal/lab/cluster"
	"drover/internal/lab/pglab"
)

// withDrover is the preset as it is.
type withDrover struct{ nodes []*cluster.Node }

func (d *withDrover) install(db *pglab.Database) error {
	for _, host := range db.Hosts {
		n, err := db.Install(host, "")
		if err != nil {
			return err
		}
		d.nodes = append(d.nodes, n)
	}
	return nil
}

func (d *withDrover) boot(host *lab.Host) error {
	return d.nodes[slices.IndexFunc(d.nodes, func(n *cluster.Node) bool { return n.Host == host })].Start()
}

func (d *withDrover) prepare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pglab.Patience)
	defer cancel()
	if _, err := cluster.AwaitStore(ctx, len(d.nodes), 0, d.nodes...); err != nil {
		return err
	}
	for _, n := range d.nodes {
		if err := pglab.Admit(n); err != nil {
			return err
		}
	}
	_, err := cluster.Settle(ctx, d.nodes...)
	return err
}
