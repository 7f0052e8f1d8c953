package member

import (
	"context"
	"math"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"drover/internal/wakeup"
)

const (
	// allWrites is the weight of a pause, where that of a write is 1.
	allWrites = math.MaxInt64
	// longestPause ends a pause after which the lead does not pass.
	longestPause = 2 * time.Second
)

// PauseWrites keeps new writes waiting until another member leads, and returns once
// those under way have ended. Raft drops what is proposed while the lead passes.
func (m *Member) PauseWrites(ctx context.Context) error {
	replaced := m.server.LeaderChangedNotify()
	if err := m.writes.Acquire(ctx, allWrites); err != nil {
		return err
	}
	go func() {
		defer m.writes.Release(allWrites)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestPause)
		defer cancel()
		wakeup.Next(ctx, replaced)
	}()
	return nil
}

// awaitPause is the interceptor in which writes wait.
func (m *Member) awaitPause(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if isWrite(request) {
		if err := m.writes.Acquire(ctx, 1); err != nil {
			return nil, status.FromContextError(err).Err()
		}
		defer m.writes.Release(1)
	}
	return handler(ctx, request)
}
