package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/cluster"
)

// replicaRole, in its environment, makes this test binary a service's program.
const replicaRole = "E2E_REPLICA"

// actAsReplica returns only on failure. Neither role ends gracefully, so a
// request or a run that drover cuts short shows.
func actAsReplica(role string) error {
	switch role {
	case "broken":
		return errors.New("this version is broken")
	case "late":
		return http.ListenAndServe(":"+os.Getenv("LISTEN"), http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			time.AfterFunc(2*time.Second, func() { os.Exit(1) })
		}))
	case "ledger":
		signal.Ignore(syscall.SIGTERM)
		file, err := os.OpenFile(os.Getenv("LEDGER"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		for ; err == nil; time.Sleep(20 * time.Millisecond) {
			_, err = fmt.Fprintln(file, os.Getenv("NUMBER"), os.Getpid())
		}
		return err
	}
	go answerDatagrams(role)
	return http.ListenAndServe(":"+os.Getenv("LISTEN"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(100 * time.Millisecond) // so that requests are always under way
		fmt.Fprintln(w, role, "192.0.2.1")
	}))
}

// program is the keys of a service that runs actAsReplica, for a flow map.
func program(role string) string {
	self, _ := os.Executable() // without it, the config is refused
	keys, env := "port: auto, check: {http: /, interval: 200ms, timeout: 10s}", `LISTEN: "${PORT}"`
	if role == "ledger" {
		keys, env = "user: root, exclusive: true, stop_timeout: 1s", `LEDGER: "$DIR/ledger", NUMBER: "${FENCE}"`
	}
	return fmt.Sprintf("command: [%q], %s, env: {%s: %s, %s}", self, keys, replicaRole, role, env)
}

// servicePatience covers a grace, a lease and several moves on a busy machine.
const servicePatience = 3 * time.Minute

// scheduling starts three nodes, and waits until their store survives a fault.
func scheduling(t *testing.T, config string) *herd {
	t.Helper()
	h := prepare(t, plan{config: config})
	h.start()
	ctx, cancel := context.WithTimeout(t.Context(), servicePatience)
	defer cancel()
	_, err := cluster.AwaitStore(ctx, 3, 0, h.nodes[0].drover, h.nodes[1].drover, h.nodes[2].drover)
	must(t, err)
	return h
}

// awaitService waits until the node reports the service as ok wants it.
func (n *node) awaitService(name, what string, ok func(api.Service) bool) (last api.Service) {
	n.t.Helper()
	for deadline := time.Now().Add(servicePatience); time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		status, _ := n.drover.Ask(n.t.Context()) // a node that is starting has no service to show
		if i := slices.IndexFunc(status.Services, func(s api.Service) bool { return s.Name == name }); i >= 0 {
			if last = status.Services[i]; ok(last) {
				return last
			}
		}
	}
	n.t.Fatalf("%s does not report %s as %s: %+v", n.Name, name, what, last)
	return last
}

// awaitSpread waits until a service rests with so many ready replicas on each
// node, as in "2/2/0". It asks the first node that is to have one.
func (h *herd) awaitSpread(name, want string) api.Service {
	h.t.Helper()
	asked := h.nodes[slices.IndexFunc(strings.Split(want, "/"), func(count string) bool { return count != "0" })]
	return asked.awaitService(name, want, func(s api.Service) bool {
		return (s.State == api.ServiceSteady || s.State == api.ServiceDegraded) && h.spread(s) == want
	})
}

func (h *herd) spread(s api.Service) string {
	var counts []string
	for _, n := range h.nodes {
		elsewhere := func(r api.Replica) bool { return r.Node != n.Name || r.State != "ready" }
		counts = append(counts, fmt.Sprint(len(slices.DeleteFunc(slices.Clone(s.Replicas), elsewhere))))
	}
	return strings.Join(counts, "/")
}

// fresh counts the processes that a service has now and did not have before.
func fresh(before, now api.Service) int {
	pids := map[int]bool{}
	for _, r := range now.Replicas {
		pids[r.PID] = true
	}
	maps.DeleteFunc(pids, func(pid int, _ bool) bool {
		return pid != 0 && slices.ContainsFunc(before.Replicas, func(r api.Replica) bool { return r.PID == pid })
	})
	return len(pids)
}

func (h *herd) named(name string) *node {
	return h.nodes[slices.IndexFunc(h.nodes, func(n *node) bool { return n.Name == name })]
}
