package member

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
)

// Compact drops the history before a revision, on every member.
func (m *Member) Compact(ctx context.Context, revision int64) error {
	_, err := m.server.Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
	if errors.Is(err, mvcc.ErrCompacted) {
		return nil // a client was first
	}
	return err
}

// Defragment gives this member's free pages back to the disk. The member
// answers nothing meanwhile.
func (m *Member) Defragment() error { return m.server.Defragment() }

// Full reports whether a member has reached its quota, which stops all writes
// but deletions.
func (m *Member) Full() bool {
	for _, alarm := range m.server.Alarms() {
		if alarm.Alarm == pb.AlarmType_NOSPACE {
			return true
		}
	}
	return false
}

// Recount brings Usage up to date in the background. bbolt counts pages as free
// only at the second commit after their release, and a full store commits nothing.
func (m *Member) Recount() { m.server.GoAttach(func() { m.server.KV().Commit() }) }

// Reopen lets the store take writes again after it was full.
func (m *Member) Reopen(ctx context.Context) error {
	for _, alarm := range m.server.Alarms() {
		if alarm.Alarm != pb.AlarmType_NOSPACE {
			continue
		}
		request := &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm}
		if _, err := m.server.Alarm(ctx, request); err != nil {
			return err
		}
	}
	return nil
}
