package agent

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"drover/internal/child"
	"drover/internal/inbox"
	"drover/internal/notice"
	"drover/internal/store/founding"
	"drover/internal/store/gateway"
	"drover/internal/store/member"
	"drover/internal/store/transport"
)

// servePeers keeps the store's port open on this node's address.
func (a *Agent) servePeers(ctx context.Context) {
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+profilePath, a.answerProfile)
	mux.HandleFunc("POST "+pausePath, a.answerPause)
	mux.HandleFunc("POST "+defragmentPath, func(w http.ResponseWriter, _ *http.Request) {
		if err := a.defragment(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		// etcd must not see a message for an earlier instance of this node: it would
		// answer 403, which the sender takes for its own removal.
		if etcd := a.etcd.Load(); etcd != nil && string(etcd.Instance) == r.TLS.ServerName {
			etcd.Handler.ServeHTTP(w, r)
		} else {
			http.Error(w, "no such member runs here", http.StatusServiceUnavailable)
		}
	})
	requests := inbox.New()
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, ErrorLog: slog.NewLogLogger(a.log.Handler(), slog.LevelDebug)}
	go func() { _ = server.Serve(requests) }() // as long as the process

	var listener net.Listener
	var bound netip.Addr
	a.changed.repeat(ctx, time.Second, func() {
		addr := a.inputs.Load().Self.Addr
		if addr == bound {
			return
		}
		if listener != nil {
			listener.Close()
		}
		listener, bound = nil, (netip.Addr{})
		if !addr.IsValid() {
			return
		}
		var err error
		if listener, err = a.transport.Listen(ctx, addr); err == nil {
			bound = addr
			go transport.Split(ctx, listener, a.transport.Secure, requests.Put, a.attach)
		}
		a.setFault(notice.StorePort, err)
	})
}

// attach gives a client's connection to this node's etcd.
func (a *Agent) attach(conn net.Conn) {
	if etcd := a.etcd.Load(); etcd != nil {
		etcd.Attach(conn)
	} else {
		conn.Close()
	}
}

func (a *Agent) serveGateway(ctx context.Context) {
	inputs, host := a.inputs.Load(), ""
	if inputs.GatewayAddr.IsValid() {
		host = inputs.GatewayAddr.String()
	}
	var listener net.Listener
	opened := a.changed.until(ctx, time.Second, func() bool {
		var err error
		if listener, err = net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(int(inputs.Ports.Gateway())))); err != nil {
			err = fmt.Errorf("the gateway is closed: %w", err)
		}
		a.setFault(notice.StoreGateway, err)
		return err == nil
	})
	if opened {
		g := gateway.Gateway{
			Upstream: &a.upstream, Authority: &a.authority,
			Endpoint: func(peerURL string) string { return a.endpoint(a.node(member.InstanceOf(peerURL).Node()).Addr) },
			Quorum:   func() bool { return a.view().quorum() },
		}
		go a.changed.repeat(ctx, time.Minute, func() { a.authority.SetFronts(a.inputs.Load().GatewayFronts) })
		g.Serve(ctx, listener)
	}
}

// endpoint is the URL of the gateway at an address.
func (a *Agent) endpoint(addr netip.Addr) string {
	if !addr.IsValid() {
		return ""
	}
	return "https://" + netip.AddrPortFrom(addr, a.inputs.Load().Ports.Gateway()).String()
}

// stayFor is how long a voter that has lost its leader keeps its own node's
// requests. If it was cut off, the others' profiles have expired by then.
const stayFor = askTimeout + 1500*time.Millisecond

// router chooses the voter that this node's requests go to.
type router struct {
	*Agent
	node    string
	cluster founding.Cluster
	served  time.Time // when this node's own etcd last could
}

// choose prefers this node's own etcd, and otherwise stays with a voter while it
// serves. While none does, this node's etcd answers as one without a leader does,
// or else requests wait for an election where they are.
func (r *router) choose(v view) *profile {
	outvoted := v.verdict().Outvoted
	sound := func(c profile) bool { return c.hasVote() && !slices.Contains(outvoted, string(c.Instance)) }
	// Requests leave a drained voter before its vote does, so that none is under way then.
	if heir := v.heir(); heir != nil && sound(*heir) {
		r.upstream.SetLeader(true)
		r.served = time.Time{}
		return heir
	}
	var best *profile
	for i, c := range v.profiles { // this node's comes first
		if c.Serving && sound(c) && (best == nil || (best.ID != v.own.ID && c.ID == r.node)) {
			best = &v.profiles[i]
		}
	}
	r.upstream.SetLeader(best != nil)
	if best != nil && best.ID == v.own.ID {
		r.served = time.Now()
	}
	// A joiner's first list of members is made up, so a vote counts only with data.
	if sound(v.own) && v.own.Passing.Revision > 1 && (best == nil || time.Since(r.served) < stayFor) {
		return &v.profiles[0]
	}
	return best
}

func (r *router) route(v view) {
	best := r.choose(v)
	if best == nil {
		if r.cluster != v.own.Cluster {
			_ = r.upstream.Use("", nil) // closing cannot fail
			r.cluster = founding.Cluster{}
		}
		return
	}
	id := best.ID
	dial := func(ctx context.Context) (net.Conn, error) { return r.transport.Dial(ctx, id, "", transport.GRPC) }
	route := string(best.Instance) + best.Passing.Boot
	if id == v.own.ID {
		route, dial = string(best.Instance), func(context.Context) (net.Conn, error) {
			near, far, err := child.Pair()
			if err == nil {
				go r.attach(far)
			}
			return near, err
		}
	}
	if err := r.upstream.Use(route, dial); err != nil {
		r.log.Warn("cannot turn to a voter", "error", err)
	}
	r.node, r.cluster = id, v.own.Cluster
}
