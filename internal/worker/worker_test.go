package worker

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/balancer"
	"drover/internal/lab/labtest"
	"drover/internal/worker/protocol"
)

func TestAnInputComesWithTheSetupAndThenByItself(t *testing.T) {
	k := newKeeper(t)
	place := func(backend netip.AddrPort) json.RawMessage {
		return k.encode([]api.Location{{Service: "db", Addr: backend.Addr(), Ready: true, Ports: map[string]uint16{"sql": backend.Port()}}})
	}
	const text = "services: {db: {command: [db], ports: {sql: auto}}}\nbalancers: {web: {listen: '$FRONT', backends: [{service: db}]}}"
	k.setup.Inputs[protocol.Replicas.Name] = place(k.backend("first"))
	k.must(k.configure(text))
	labtest.Eventually(t, "the replica of the setup", func() bool { return k.reaches("first") })

	ask(k, protocol.Change(protocol.Replicas.Name), place(k.backend("second")))
	labtest.Eventually(t, "the replica of the change", func() bool { return k.reaches("second") })

	// A keeper that has just executed itself does not know the replicas yet.
	for _, unknown := range []protocol.Inputs{nil, {protocol.Replicas.Name: []byte("null")}} {
		k.setup.Inputs = unknown
		k.must(k.configure(text))
		if !k.reaches("second") {
			t.Errorf("a setup with the inputs %s has lost the replicas", unknown)
		}
	}
}

func TestABadConfigLeavesTheGoodOneServing(t *testing.T) {
	k := newKeeper(t)
	if _, err := protocol.Status.Ask(t.Context(), k.line, protocol.Nothing{}); err == nil {
		t.Error("a worker with no config has a status")
	}
	k.must(k.configure(fmt.Sprintf("balancers: {web: {listen: '$FRONT', backends: ['%s']}}", k.backend("a"))))
	if err := k.configure("balancerz: {}"); err == nil || !strings.Contains(err.Error(), "balancerz") {
		t.Errorf("the error is %v", err)
	}
	labtest.Eventually(t, "the backend", func() bool { return k.reaches("a") })
	if status := ask(k, protocol.Status, protocol.Nothing{}); len(status) != 1 || status[0].Name != "web" {
		t.Errorf("the status is %+v", status)
	}
}

func TestARetiredWorkerEndsWithItsLastConnection(t *testing.T) {
	k := newKeeper(t)
	k.must(k.configure(fmt.Sprintf("balancers: {web: {listen: '$FRONT', backends: ['%s']}}", k.backend("a"))))
	conn := k.connect()
	before := answer(conn)
	ask(k, protocol.Retire, protocol.Retirement{})
	if after := answer(conn); before != "a" || after != "a" {
		t.Errorf("the connection got %q, and then %q", before, after)
	}
	conn.Close()
	<-k.ended
}

func TestTheGraceEndsAWorkerThatHasConnections(t *testing.T) {
	k := newKeeper(t)
	k.must(k.configure(fmt.Sprintf("balancers: {web: {listen: '$FRONT', backends: ['%s']}}", k.backend("a"))))
	conn := k.connect()
	answer(conn)
	ask(k, protocol.Retire, protocol.Retirement{GraceMillis: 1})
	<-k.ended
	if name := answer(conn); name != "" {
		t.Errorf("%s still answers", name)
	}
}

func TestNewsFollowsTheChecks(t *testing.T) {
	k := newKeeper(t)
	backend := k.backend("a")
	k.must(k.configure(fmt.Sprintf("balancers: {web: {listen: '$FRONT', backends: [{nodes: all, port: %d}]}}", backend.Port())))
	stream, err := k.line.Open(t.Context(), protocol.Watch)
	k.must(err)
	defer stream.Close()
	decoder := json.NewDecoder(stream)
	next := func() (news protocol.News) {
		k.must(decoder.Decode(&news))
		return news
	}
	if reach := next().Reach["web"]; reach.Checked {
		t.Errorf("before it knows the nodes, the reach is %+v", reach)
	}
	ask(k, protocol.Change(protocol.Nodes.Name), k.encode([]balancer.Node{{Name: "n1", Addr: backend.Addr()}}))
	for next().Reach["web"] != (protocol.Reach{Checked: true, Reachable: true}) {
		continue
	}
}
