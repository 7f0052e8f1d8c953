package member

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"

	"drover/internal/socket"
)

// Relay carries etcd's outgoing peer connections. etcd has no hook for dialing,
// so each peer's URL is a Unix socket in the process's working folder, and the
// relay finds out where that peer is today.
type Relay struct {
	Dial func(context.Context, Instance) (net.Conn, error)

	mu        sync.Mutex
	listeners map[Instance]net.Listener
}

// Serve makes exactly these instances reachable.
func (r *Relay) Serve(ctx context.Context, instances []Instance) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listeners == nil {
		r.listeners = map[Instance]net.Listener{}
	}
	for instance, listener := range r.listeners {
		if !slices.Contains(instances, instance) {
			listener.Close()
			delete(r.listeners, instance)
		}
	}
	for _, instance := range instances {
		if r.listeners[instance] != nil {
			continue
		}
		_ = os.Remove(instance.socket()) // left by a crash
		listener, err := net.Listen("unix", instance.socket())
		if err != nil {
			return err
		}
		r.listeners[instance] = listener
		go r.accept(ctx, listener, instance)
	}
	return nil
}

func (r *Relay) accept(ctx context.Context, listener net.Listener, instance Instance) {
	for local := range socket.Accepted(listener) {
		go r.carry(ctx, local, instance)
	}
}

func (r *Relay) carry(ctx context.Context, local net.Conn, instance Instance) {
	defer local.Close()
	request := bufio.NewReader(local)
	if probe := "GET " + rafthttp.ProbingPrefix + " "; startsWith(request, probe) {
		// etcd probes each peer twice every 5 s, only for its log and metrics.
		// Passed on, each would cost a TLS handshake: a quarter of the idle load.
		if _, err := http.ReadRequest(request); err == nil {
			fmt.Fprintf(local, "HTTP/1.0 200 OK\r\n\r\n{\"OK\":true,\"Now\":%q}", time.Now().Format(time.RFC3339Nano))
		}
		return
	}
	remote, err := r.Dial(ctx, instance)
	if err != nil {
		// etcd tries again at once and for ever: make a dead peer cheap.
		time.Sleep(200 * time.Millisecond)
		return
	}
	defer remote.Close()
	go func() {
		_, _ = io.Copy(remote, request)
		remote.Close()
	}()
	_, _ = io.Copy(local, remote)
}

func startsWith(r *bufio.Reader, prefix string) bool {
	head, _ := r.Peek(len(prefix)) // a shorter one differs
	return string(head) == prefix
}
