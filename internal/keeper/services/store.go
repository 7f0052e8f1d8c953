package services

import (
	"context"

	"drover/internal/keeper/control"
	"drover/internal/scheduler"
)

// The records. Reports are named by their node's ID.
const (
	schedules    = control.Table[scheduler.Schedule]("schedules/")
	scheduleName = "services"
	reports      = control.Table[scheduler.Report]("reports/")
)

type store struct{ *control.Control }

func (s store) Fetch(ctx context.Context) (scheduler.Stored, error) {
	schedule, read, err := schedules.Fetch(ctx, s.Control, scheduleName)
	return scheduler.Stored{Schedule: schedule, Version: read.Version, Index: read.Index, Era: read.Era, Config: read.Head.Digest}, err
}

func (s store) Swap(ctx context.Context, next scheduler.Schedule, version int64) error {
	return schedules.Put(ctx, s.Control, scheduleName, next, &version)
}
