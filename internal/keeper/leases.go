package keeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/election"
	"drover/internal/keeper/control"
	"drover/internal/keeper/leases"
	"drover/internal/lease/majority"
	"drover/internal/mesh"
)

// rolls has one record: the voters of all exclusive addresses.
const (
	rolls    = control.Table[majority.Record]("roll/")
	rollName = "addresses"
)

// readLedger fails only for a file that a newer drover wrote. Other faults are warnings.
func (d *dataDir) readLedger(log *slog.Logger) (majority.Ledger, error) {
	ledger, err := leases.Load(d.path)
	if err != nil && !errors.Is(err, disk.ErrNewer) {
		d.trouble(log, fmt.Errorf("the node learns the voters of exclusive addresses from the others, as a file is damaged: %w", err))
		return ledger, nil
	}
	return ledger, err
}

func (n *node) runSteward(ctx context.Context) error { return n.steward.Run(ctx, rollStore{n.plane}) }

// rollStore is the store as package leases works it.
type rollStore struct{ plane *control.Control }

func (s rollStore) Standing() leases.Standing {
	now := s.plane.Standing()
	var voters []string
	for _, voter := range s.plane.Voters() {
		voters = append(voters, voter.ID)
	}
	return leases.Standing{
		Store: majority.Store{
			Era: now.Era, Voters: nodeIDs(voters), Forgotten: nodeIDs(s.plane.Forgotten()), Founders: now.Config.Nodes.Count,
		},
		Record: rolls.All(s.plane)[rollName],
		Leads:  now.Quorum && len(voters) > 0 && s.plane.Leads(),
		Needed: slices.ContainsFunc(now.Config.Addresses, func(a config.Address) bool { return a.Exclusive }),
	}
}

func (s rollStore) Amend(ctx context.Context, change func(majority.Record, string, uint64) (majority.Record, bool)) error {
	record, read, err := rolls.Fetch(ctx, s.plane, rollName)
	if err != nil {
		return err
	}
	if next, changed := change(record, read.Era, uint64(read.Index)); changed {
		return rolls.Put(ctx, s.plane, rollName, next, &read.Version)
	}
	return nil
}

// nodeIDs reads IDs as the store writes them, and sorts them.
func nodeIDs(texts []string) (ids []election.NodeID) {
	for _, text := range texts {
		var id mesh.ID
		if id.UnmarshalText([]byte(text)) == nil {
			ids = append(ids, election.NodeID(id))
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
