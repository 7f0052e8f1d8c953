package member

import (
	"context"
	"errors"
	"slices"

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
func (m *Member) Defragment() error {
	defer m.gate.forgetDeletions()
	return m.server.Defragment()
}

// Alarmed reports whether etcd's own alarm for a full database is raised. Only
// an earlier release raises it, and it outlives an upgrade and a restore.
func (m *Member) Alarmed() bool {
	return slices.ContainsFunc(m.server.Alarms(), func(alarm *pb.AlarmMember) bool { return alarm.Alarm == pb.AlarmType_NOSPACE })
}
