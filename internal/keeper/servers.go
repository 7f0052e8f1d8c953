package keeper

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"

	"drover/internal/api"
	"drover/internal/notice"
	"drover/internal/shortage"
)

// The routes of the node-to-node API. Each acts on the node that is asked.
var (
	peerReport = api.Route[api.None, report]{Method: http.MethodGet, Path: "/peer/v1/report"}
	peerEvents = api.Route[api.None, []notice.Event]{Method: http.MethodGet, Path: "/peer/v1/events"}
	peerMove   = api.Route[handOver, api.Move]{Method: http.MethodPost, Path: "/peer/v1/move"}
	peerDrain  = api.Route[api.DrainRequest, api.DrainResult]{Method: http.MethodPost, Path: "/peer/v1/drain"}
)

// maxPeerConnections keeps hosts without the secret from using up the keeper's
// file descriptors.
const maxPeerConnections = 512

func (n *node) serveControl(ctx context.Context) error {
	if n.control == nil {
		return nil
	}
	return n.serve(ctx, shortage.Upkeep.Guard(n.control), n.controlRoutes())
}

// controlRoutes is the control API. The web process opens some of it to the network.
func (n *node) controlRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	api.GetVitals.Serve(mux, n.vitals)
	api.GetDashboard.Serve(mux, n.describeDashboard)
	api.GetStatus.Serve(mux, n.status)
	api.GetEvents.Serve(mux, n.events)
	api.GetProcess.Serve(mux, n.upgrader.process)
	api.PostDoctor.Serve(mux, n.diagnose)
	api.PostLogs.Serve(mux, n.logs)
	api.PostMove.Serve(mux, n.maintenance.move)
	api.PostDrain.Serve(mux, n.maintenance.drain)
	api.GetData.Serve(mux, n.services.Data)
	api.PostUseData.Serve(mux, n.services.UseData)
	api.PostAbandon.Serve(mux, n.services.Abandon)
	api.PostJobRun.Serve(mux, n.runJob)
	api.PostJobCancel.Serve(mux, n.jobs.Cancel)
	api.PostJobHistory.Serve(mux, n.jobHistory)
	api.PostWhatIf.Serve(mux, n.whatIf)
	api.PostUpgrade.Serve(mux, n.upgrader.upgrade)
	api.PostBackend.Serve(mux, n.changeBackend)
	api.PostStats.Serve(mux, n.stats)
	n.plane.Routes(mux)
	return mux
}

func (n *node) servePeers(ctx context.Context) error {
	mux := http.NewServeMux()
	peerReport.Serve(mux, n.reportToPeer)
	peerEvents.Serve(mux, n.ownEvents)
	n.doctor.Routes(mux)
	n.serveRevisions(mux)
	peerLogs.Serve(mux, n.ownLogs)
	peerClock.Serve(mux, ownClock)
	peerMove.Serve(mux, n.maintenance.handOver)
	peerDrain.Serve(mux, n.maintenance.drainSelf)
	peerWorkload.Serve(mux, n.services.Workload)
	peerStats.Serve(mux, n.ownStats)
	peerCut.Serve(mux, n.cutOwn)
	peerWill.Serve(mux, n.receiveWill)
	peerOpened.Serve(mux, n.receiveOpened)
	return n.serve(ctx, tls.NewListener(netutil.LimitListener(shortage.Client.Guard(n.peerPort), maxPeerConnections), n.keys.ServerTLS()), mux)
}

func (n *node) serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: time.Minute,
		ErrorLog: slog.NewLogLogger(n.log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
