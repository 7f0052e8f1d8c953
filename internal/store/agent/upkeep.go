package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sys/unix"

	"drover/internal/notice"
	"drover/internal/store/member"
	"drover/internal/wakeup"
)

const (
	// history is how far back clients can read and watch, while there is room.
	history = 10 * time.Minute
	// minRoom holds etcd's two log segments and a small database.
	minRoom = 24 << 20
	// slowSync is close to the time after which the others elect a new leader.
	slowSync = time.Second
)

// upkeeper is the memory of the chores.
type upkeeper struct {
	*Agent
	mark         int64 // the revision at markedAt
	markedAt     time.Time
	compacted    int64
	floor        int64 // the least in use since the last compaction
	defragmented map[member.Instance]time.Time
	wasFull      bool
}

func (a *Agent) quota() int64 { return a.inputs.Load().Settings.Quota }

// full reports whether a voter refuses outside clients' writes.
func (v view) full() bool {
	return slices.ContainsFunc(v.profiles, func(c profile) bool { return c.Full && c.votes() })
}

// keepUp measures this node's database, and on the leader keeps everyone's small.
func (a *Agent) keepUp(ctx context.Context) {
	u := upkeeper{Agent: a, defragmented: map[member.Instance]time.Time{}}
	a.changed.repeat(ctx, time.Second, func() {
		etcd := a.etcd.Load()
		if etcd == nil || etcd.Stopped() {
			a.usage.set(member.Usage{})
			return
		}
		a.usage.set(etcd.Usage())
		if err := u.step(ctx, etcd); err != nil && ctx.Err() == nil {
			a.log.Debug("the store's upkeep is delayed", "error", err)
		}
	})
}

func (u *upkeeper) step(ctx context.Context, etcd *member.Member) error {
	if !etcd.Serving() {
		return nil
	}
	sizes, err := etcd.OwnSizes(ctx)
	if err != nil {
		return err
	}
	if etcd.Alarmed() {
		err = u.liftAlarm(ctx)
	}
	if !etcd.Leads() {
		return errors.Join(err, u.measure(ctx, etcd))
	}
	return errors.Join(err, u.trim(ctx, sizes, u.quota()), u.measure(ctx, etcd), u.compact(ctx, etcd), u.reclaim(ctx))
}

func (u *upkeeper) measure(ctx context.Context, etcd *member.Member) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := etcd.Measure(ctx); err != nil {
		return err
	}
	u.usage.set(etcd.Usage())
	full := u.view().full()
	if u.wasFull && !full && etcd.Leads() {
		u.event(notice.StoreReopened, "", "the store is below its quota again and takes outside clients' writes")
	}
	u.wasFull = full
	return nil
}

// liftAlarm ends etcd's own alarm, under which it takes nobody's writes.
func (a *Agent) liftAlarm(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	client := pb.NewMaintenanceClient(&a.upstream)
	raised, err := client.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET, Alarm: pb.AlarmType_NOSPACE})
	for _, alarm := range raised.GetAlarms() {
		_, lifted := client.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm})
		err = errors.Join(err, lifted)
	}
	return err
}

func (u *upkeeper) compact(ctx context.Context, etcd *member.Member) error {
	usage, upTo := u.usage.get(), int64(0)
	if time.Since(u.markedAt) > history {
		upTo, u.mark, u.markedAt = u.mark, usage.Revision, time.Now()
	}
	u.floor = min(u.floor, usage.InUse)
	if usage.InUse > usage.Quota/3 && usage.InUse > u.floor+usage.Quota/10 {
		upTo = usage.Revision
	}
	if upTo <= u.compacted {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := etcd.Compact(ctx, upTo); err != nil {
		return err
	}
	u.compacted, u.floor = upTo, usage.InUse
	return nil
}

// reclaim defragments at most one member, the leader last.
func (u *upkeeper) reclaim(ctx context.Context) error {
	v := u.view()
	all, healthy := v.voters()
	for _, c := range slices.Backward(v.profiles) {
		usage, rested := c.Passing.Usage, time.Since(u.defragmented[c.Instance])
		free := usage.Size - usage.InUse
		worthIt := free > max(usage.InUse, 32<<20) && rested > time.Hour
		tight := usage.Size > usage.Quota*8/10 && free > usage.Size/4
		needed := (tight && usage.Size > usage.Quota) || usage.Thinned
		// With a voter down, the quorum may need the member that would pause.
		due := needed || ((worthIt || tight) && healthy == all)
		if !c.Serving || !due || rested < 3*time.Second {
			continue
		}
		defer func() { u.defragmented[c.Instance] = time.Now() }()
		if c.ID == v.own.ID {
			return u.defragment()
		}
		ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
		defer cancel()
		client := u.peerClient()
		defer client.CloseIdleConnections()
		_, err := callPeer(ctx, client, c.ID, defragmentPath, nil)
		return err
	}
	return nil
}

func (a *Agent) defragment() error {
	etcd := a.etcd.Load()
	if etcd == nil {
		return errors.New("no member runs here")
	}
	before := etcd.Usage()
	if err := needRoom(a.dir, before.InUse+minRoom, errors.New("the disk has no room for a second copy of the database")); err != nil {
		return err
	}
	if err := etcd.Defragment(); err != nil {
		return err
	}
	after := etcd.Usage()
	a.usage.set(after)
	a.event(notice.StoreDefragmented, a.inputs.Load().Self.Name, "the store's database shrank from %d to %d MiB", before.Size>>20, after.Size>>20)
	return nil
}

// watchDisk times a synced write now and then, while etcd runs here.
func (a *Agent) watchDisk(ctx context.Context) {
	slow := fmt.Errorf("the disk under %s takes more than %s to sync a write, which delays every change", a.dir, slowSync)
	for ; ctx.Err() == nil; wakeup.Sleep(ctx, 10*time.Second) {
		if a.etcd.Load() == nil {
			a.setFault(notice.SlowDisk, nil)
			continue
		}
		alarm := time.AfterFunc(slowSync, func() { a.setFault(notice.SlowDisk, slow) })
		// A disk that refuses the write stops etcd too, which is reported.
		if probe, err := os.OpenFile(filepath.Join(a.dir, "run", "probe"), os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600); err == nil {
			_, _ = probe.Write([]byte{0})
			probe.Close()
		}
		if alarm.Stop() {
			a.setFault(notice.SlowDisk, nil)
		}
	}
}

// needRoom returns full unless the disk under dir has this many bytes free.
func needRoom(dir string, size int64, full error) error {
	var fs unix.Statfs_t
	err := unix.Statfs(dir, &fs)
	if err == nil && int64(fs.Bavail)*int64(fs.Bsize) < size { //nolint:unconvert // Bsize is narrower on 32-bit machines
		return full
	}
	return err
}

func roomOnDisk(dir string) error {
	return needRoom(dir, minRoom, fmt.Errorf("the disk under %s is full; etcd starts once %d MiB are free", dir, minRoom>>20))
}
