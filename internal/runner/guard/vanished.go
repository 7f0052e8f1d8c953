package guard

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"drover/internal/wakeup"
)

// vanishWait gives the cluster time to find a data folder that was moved to another node.
const vanishWait = 10 * time.Second

// awaitData holds up a restart that would make a vanished data folder anew.
func (l life) awaitData(ctx context.Context, launch *Launch) error {
	missing := func(dir string) bool {
		_, err := os.Stat(dir)
		return errors.Is(err, fs.ErrNotExist)
	}
	if !launch.Workload.Data || missing(launch.filesDir()) || !missing(launch.Folders.Data) { // its first start makes both
		return nil
	}
	l.note("its data folder is gone")
	l.enter(Starting, "its data folder is gone, and may turn up on another node")
	wakeup.Sleep(ctx, vanishWait)
	return ctx.Err()
}
