package services

import (
	"bytes"
	"context"
	"sync/atomic"

	"drover/internal/keeper/control"
	"drover/internal/scheduler"
)

// The records. Reports are named by their node's ID.
const (
	schedules    = control.Table[record]("schedules/")
	scheduleName = "services"
	reports      = control.Table[scheduler.Report]("reports/")
)

// store keeps the schedule. Each read and each write is of all its records at one instant.
type store struct {
	control *control.Control
	copies  control.Reader[record]
	wanted  atomic.Int32 // the layout; 0 until the members are known
}

func newStore(c *control.Control) *store {
	s := &store{control: c}
	s.copies.Table = schedules
	return s
}

// local is the schedule in this node's copy of the records.
func (s *store) local() schedule {
	tree := s.copies.Tree(s.control, scheduleName)
	return join(tree.Top, tree.Below)
}

func (s *store) Fetch(ctx context.Context) (scheduler.Stored, error) {
	tree, read, err := schedules.FetchTree(ctx, s.control, scheduleName)
	return scheduler.Stored{Schedule: join(tree.Top, tree.Below), Version: read.Version, Index: read.Index, Era: read.Era, Config: read.Head.Digest}, err
}

func (s *store) Swap(ctx context.Context, next schedule, version int64) error {
	was, read, err := schedules.FetchTree(ctx, s.control, scheduleName)
	if err != nil {
		return err
	} else if read.Version != version {
		return control.ErrStale
	}
	layout := int(s.wanted.Load())
	if layout == 0 {
		layout = max(was.Top.layout, oneRecord)
	}
	head, parts := split(next, fitting(next, layout))
	changed, removed := differences(was.Below, parts)
	return schedules.PutTree(ctx, s.control, scheduleName, control.Tree[record]{Top: head, Below: changed}, removed, version)
}

func differences(was, is map[string]record) (changed map[string]record, removed []string) {
	changed = map[string]record{}
	for name, part := range is {
		if !bytes.Equal(encode(was[name].content), encode(part.content)) {
			changed[name] = part
		}
	}
	for name := range was {
		if _, kept := is[name]; !kept {
			removed = append(removed, name)
		}
	}
	return changed, removed
}

// migrate stores the same schedule in the layout that suits the members. Any node
// does so at once, since one that cannot read the schedule renews no lease.
func (s *store) migrate(ctx context.Context, v scheduler.View) error {
	present := s.copies.Tree(s.control, scheduleName).Top.layout
	wanted := chooseLayout(v, present)
	s.wanted.Store(int32(wanted))
	if !v.Quorum || v.Schedule.Serial == 0 || wanted == present || fitting(v.Schedule, wanted) == present {
		return nil
	}
	stored, err := s.Fetch(ctx)
	if err != nil || stored.Format > scheduler.Format || stored.Serial != v.Schedule.Serial {
		return err
	}
	return s.Swap(ctx, stored.Schedule, stored.Version)
}
