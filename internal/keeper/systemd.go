package keeper

import (
	"context"
	"fmt"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"drover/internal/wakeup"
)

const readyState = daemon.SdNotifyReady

// stoppingState asks for the time that a handover may take, whatever the unit allows.
func stoppingState(drain time.Duration) string {
	return fmt.Sprintf("%s\nEXTEND_TIMEOUT_USEC=%d", daemon.SdNotifyStopping, (drain + 30*time.Second).Microseconds())
}

// tellSystemd does nothing unless systemd asked to be told.
func tellSystemd(state string) { _, _ = daemon.SdNotify(false, state) }

// feedWatchdog vouches for the keeper for as long as the election's loop answers.
// The keeper itself replaces a worker or a store that hangs.
func (n *node) feedWatchdog(ctx context.Context) error {
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		n.log.Warn("systemd's watchdog is not fed", "error", err)
	}
	for limit > 0 && ctx.Err() == nil {
		if _, err := n.loop.Outline(ctx); err == nil {
			tellSystemd(daemon.SdNotifyWatchdog)
		}
		wakeup.Sleep(ctx, limit/6) // an upgrade adds its own silence
	}
	return nil
}
