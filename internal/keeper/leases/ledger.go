// Package leases does the slow work behind the leases of exclusive addresses, for which the
// election's loop must not wait: it writes the node's ledger, and makes the roll follow the store.
package leases

import (
	"context"
	"path/filepath"
	"sync/atomic"
	"time"

	"drover/internal/disk"
	"drover/internal/lease/majority"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const (
	ledgerFile   = "leases.json"
	ledgerFormat = 1
	saveEvery    = time.Second // after a failure
)

// Loop is what this package needs of a floating.Loop. Its methods fail only as the node stops.
type Loop interface {
	Census(context.Context, majority.Roll) (majority.Census, error)
	AwaitUnsaved(context.Context) (majority.Ledger, error)
	Saved(context.Context, majority.Ledger) error
}

type savedLedger struct {
	Format int `json:"format"`
	majority.Ledger
}

// Load reads the ledger in a data folder. A node that has never heard of an exclusive address has none.
func Load(dataDir string) (majority.Ledger, error) {
	var saved savedLedger
	err := disk.Load(filepath.Join(dataDir, ledgerFile), ledgerFormat, &saved)
	return saved.Ledger, err
}

// Clerk keeps the ledger on the disk.
type Clerk struct {
	DataDir string
	Loop    Loop

	failure atomic.Pointer[error]
}

// Run works until ctx ends.
func (c *Clerk) Run(ctx context.Context) error {
	for {
		ledger, err := c.Loop.AwaitUnsaved(ctx)
		if err != nil {
			return context.Cause(ctx)
		}
		err = disk.Save(filepath.Join(c.DataDir, ledgerFile), savedLedger{ledgerFormat, ledger})
		c.failure.Store(&err)
		if err != nil {
			wakeup.Sleep(ctx, saveEvery)
		} else if c.Loop.Saved(ctx, ledger) != nil {
			return context.Cause(ctx)
		}
	}
}

// Warnings tells of a ledger that cannot be written.
func (c *Clerk) Warnings() (warnings notice.Warnings) {
	if err := c.failure.Load(); err != nil && *err != nil {
		warnings.Add(notice.LeasesNotSaved, "cannot write %s, so its vote may not help an exclusive address to move: %v", ledgerFile, *err)
	}
	return warnings
}
