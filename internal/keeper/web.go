package keeper

import (
	"context"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/child"
	"drover/internal/keeper/control"
	"drover/internal/notice"
	"drover/internal/web"
	"drover/internal/web/access"
)

// logouts is the cluster's records of sessions that were ended, by user.
const logouts = control.Table[access.Logouts]("logout/")

// dashboard is the node's part in the web process.
type dashboard struct {
	web        *web.Supervisor
	loggingOut sync.Mutex
}

func (n *node) openWeb() {
	n.web = web.NewSupervisor(web.Options{
		Log: n.log.Logger, Stderr: n.log.Raw(), Args: n.opts.Logging.Args(), Event: n.journal.Record, Settings: n.webSettings,
		Confine: n.confinement(child.Web),
		Routes:  n.controlRoutes, Condition: n.condition, Logout: n.logout,
		Events: func(after uint64) ([]notice.Event, uint64, <-chan struct{}) {
			events, total, grown := n.journal.After(after)
			for i := range events {
				events[i].Node = n.mesh.Self().Name
			}
			return events, total, grown
		},
	})
}

func (n *node) webSettings() web.Settings {
	return web.NewSettings(n.running().written, n.keys.DeriveAll, logouts.All(n.plane))
}

// recorded puts the cluster's records into effect.
func (n *node) recorded(ctx context.Context) {
	n.web.Update()
	n.applyOverrides(ctx)
}

func (n *node) rekeyed(ctx context.Context) error {
	n.web.Update()
	return n.loop.SetKeys(ctx, n.keys.DeriveAll("heartbeat"))
}

func (n *node) describeDashboard(context.Context, api.None) (api.Dashboard, error) {
	return n.webSettings().Describe(n.mesh.Self().Addr)
}

// logout tells all nodes to refuse a session.
func (n *node) logout(ctx context.Context, session access.Session) (_ api.None, err error) {
	n.loggingOut.Lock()
	defer n.loggingOut.Unlock()
	for range 3 { // the same user may log out on another node meanwhile
		ended, read, failure := logouts.Fetch(ctx, n.plane, session.User)
		if failure != nil {
			return api.None{}, failure
		}
		if err = logouts.Put(ctx, n.plane, session.User, ended.With(time.Now(), session), &read.Version); err == nil {
			break
		}
	}
	return api.None{}, err
}
