package runner

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"drover/internal/config"
	"drover/internal/runner/guard"
	"drover/internal/wakeup"
)

// An inspection finds out the image of one run under a guard that does not report it.
type inspection struct {
	guard, run int
	image      atomic.Pointer[config.Image]
}

func (s *slot) inspectImage(ctx context.Context) {
	report := s.report
	if report.Phase != guard.Running || report.Image != nil || s.workload().Image == "" {
		s.inspection = nil
		return
	}
	if i := s.inspection; i != nil && i.guard == report.Guard && i.run == report.Run {
		return
	}
	i, launch, over := &inspection{guard: report.Guard, run: report.Run}, s.draft(), s.guardConn.over
	s.inspection = i
	go func() {
		image, err := launch.RunningImage(ctx)
		for err != nil && wakeup.Wait(ctx, over, 10*time.Second) && !wakeup.Closed(over) {
			image, err = launch.RunningImage(ctx)
		}
		i.image.Store(image)
		s.poke()
	}()
}

// describeImage adds a container's image to its state, and warns if that is not the cluster's.
func (s *slot) describeImage(d *Replica) {
	if d.Image = s.report.Image; d.Image == nil && s.inspection != nil {
		d.Image = s.inspection.image.Load()
	}
	pin := s.record.Replica.Pin
	if d.Image == nil || pin == nil || s.report.Phase != guard.Running || d.Image.Same(*pin) {
		return
	}
	differs := fmt.Sprintf("it runs the image %s, and others run %s; give the nodes one %s, then run `drover restart %s`", d.Image, pin, s.workload().Image, s.key.Service)
	d.Warning = strings.TrimPrefix(d.Warning+"; "+differs, "; ")
}
