package doctor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// slowSync is what etcd's documentation wants 99% of its syncs to stay under.
	// Here it is held against the median, as a short probe has no 99th percentile.
	slowSync = 10 * time.Millisecond
	// stalledSync is when the probe gives up.
	stalledSync = 5 * time.Second
	// lowSpace leaves room for etcd's log and a snapshot.
	lowSpace = 256 << 20
)

type diskReading struct {
	space  unix.Statfs_t
	median time.Duration
	err    error
}

// checkDisk times writes like those of etcd's log. A write that hangs cannot be
// called off, so no other is started while stuck counts one.
func (c *chart) checkDisk(dir string, stuck *atomic.Int32) {
	c.checked(topicDisk)
	if stuck.Load() == 0 {
		done := make(chan diskReading, 1)
		go func() { done <- readDisk(dir) }()
		select {
		case reading := <-done:
			c.judgeDisk(dir, reading)
			return
		case <-time.After(stalledSync):
			stuck.Add(1)
			go func() { <-done; stuck.Add(-1) }()
		}
	}
	c.problem(topicDisk, "disk-stalled", "a write to %s has not finished in %s", dir, stalledSync).Advice =
		"Traffic goes on, but the store cannot work here. See `dmesg` for the disk's errors, and whether a backup has frozen it."
}

func (c *chart) judgeDisk(dir string, r diskReading) {
	free := r.space.Bavail * uint64(r.space.Bsize)
	switch {
	case errors.Is(r.err, unix.ENOSPC), errors.Is(r.err, unix.EDQUOT):
		c.problem(topicDisk, "disk-full", "the disk of %s is full", dir).Advice = "Free some space. The store rejoins by itself."
	case r.err != nil:
		cause := r.err
		if wrapped, ok := errors.AsType[*fs.PathError](cause); ok {
			cause = wrapped.Err // without the name of the probe's file
		}
		c.problem(topicDisk, "disk-unwritable", "%s cannot be written: %v", dir, cause).Advice = "Repair or remount the disk, or name another folder with --data."
	case r.space.Blocks > 0 && free < lowSpace:
		c.warning(topicDisk, "disk-full", "the disk of %s has only %d MiB free", dir, free>>20).Advice = "Free some space before the store runs out."
	case r.median > slowSync:
		c.warning(topicDisk, "slow-disk", "syncing a write to %s takes %s, and etcd wants under %s", dir, r.median.Round(time.Millisecond), slowSync).Advice =
			"Changes will be slow, and traffic will not. Use an SSD, or keep the store off this node with `store.where`."
	case r.space.Type == unix.TMPFS_MAGIC:
		c.warning(topicDisk, "disk-volatile", "%s is in memory, so a reboot loses the node's identity and its copy of the store", dir).Advice =
			"Name a folder on a disk with --data."
	}
}

func readDisk(dir string) (r diskReading) {
	// Before the first start, the folder that will hold it stands in.
	for r.err = unix.Statfs(dir, &r.space); errors.Is(r.err, fs.ErrNotExist) && dir != filepath.Dir(dir); r.err = unix.Statfs(dir, &r.space) {
		dir = filepath.Dir(dir)
	}
	if r.err != nil {
		return r
	}
	file, err := os.CreateTemp(dir, ".drover-doctor-")
	r.err = err
	if err != nil {
		return r
	}
	defer file.Close()
	if r.err = os.Remove(file.Name()); r.err != nil {
		return r
	}
	var times []time.Duration
	for began := time.Now(); len(times) < 21 && time.Since(began) < time.Second; {
		start := time.Now()
		if _, r.err = file.Write(make([]byte, 2300)); r.err == nil {
			r.err = unix.Fdatasync(int(file.Fd()))
		}
		times = append(times, time.Since(start))
		if r.err != nil {
			return r
		}
	}
	slices.Sort(times)
	r.median = times[len(times)/2]
	return r
}
