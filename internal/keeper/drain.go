package keeper

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"drover/internal/api"
	"drover/internal/kube/drain"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

const followDrainEvery = 500 * time.Millisecond

func (m *maintenance) drain(ctx context.Context, req api.DrainRequest) (result api.DrainResult, err error) {
	if req.KeepPods && m.runsKubernetes() {
		return result, errors.New("a drain cannot keep the pods where drover runs Kubernetes, as it stops their kubelet")
	}
	node, err := m.find(ctx, req.Node)
	if err != nil && node.Name == "" && !req.KeepPods {
		return m.drainWorker(ctx, req, err)
	} else if err != nil {
		return result, err
	}
	// Placement keeps the replicas in any case. This keeps a drain that cannot end from beginning.
	if !req.Resume && !req.Force && node.Alive {
		obstacles, err := m.obstacles(ctx, node.Name)
		if err != nil {
			return result, err
		}
		if len(obstacles) > 0 {
			return result, api.RefuseDrain(node.Name, obstacles)
		}
	}
	result, err = ask(ctx, m.cluster, node, peerDrain, req, m.drainSelf)
	m.catchUp(ctx, result.Moves...)
	return result, err
}

// drainWorker takes a name that none of drover's nodes has for that of a Kubernetes node.
func (m *maintenance) drainWorker(ctx context.Context, req api.DrainRequest, unknown error) (api.DrainResult, error) {
	ip, _ := netip.ParseAddr(req.Node)
	answer, err := m.kubernetes(ctx, podsRequest(req, req.Node, ip))
	result := api.DrainResult{Node: answer.Node, Moves: []api.Move{}, Kept: []string{}, KubernetesNode: answer.Node, Worker: true}
	switch {
	case err != nil:
		return result, fmt.Errorf("%w, and Kubernetes cannot be asked for its own: %w", unknown, err)
	case answer.Node == "":
		return result, unknown
	case answer.Forbidden:
		return result, fmt.Errorf("cannot drain or resume %s: %w", answer.Node, errMayNotDrain)
	case answer.Objection != "":
		return result, fmt.Errorf("cannot drain %s: %s", answer.Node, answer.Objection)
	}
	m.recordDrain(answer.Node, req)
	return result, nil
}

var errMayNotDrain = errors.New("the kubeconfig's user lacks the rights in packaging/kubernetes/rbac-drain.yaml")

func podsRequest(req api.DrainRequest, name string, addr netip.Addr) drain.Request {
	if req.Resume {
		return drain.Request{Action: drain.End, Name: name, Addr: addr}
	}
	return drain.Request{Action: drain.Begin, Name: name, Addr: addr, Consent: drain.Consent{Force: req.Force, EmptyDirs: req.DeleteEmptyDirs}}
}

func (m *maintenance) recordDrain(name string, req api.DrainRequest) {
	switch {
	case req.Resume:
		m.record(notice.NodeResumed, name, "resumed by an operator")
	case req.Force:
		m.record(notice.NodeDrained, name, "drained by an operator, with force")
	default:
		m.record(notice.NodeDrained, name, "drained by an operator")
	}
}

func (m *maintenance) drainSelf(ctx context.Context, req api.DrainRequest) (api.DrainResult, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if req.Resume {
		return m.resumeSelf(ctx, req)
	}
	answer, note, err := m.beginEviction(ctx, req)
	if err != nil {
		return api.DrainResult{}, err
	}
	votes := m.decisiveVote()
	result, err := m.obey(ctx, req, state{Drained: true, Evicting: answer.Evicting})
	result.KubernetesNode, result.Note, result.Vote = answer.Node, note, votes
	return result, err
}

// beginEviction has this node cordoned. Where the drain goes on without that, the note says why.
func (m *maintenance) beginEviction(ctx context.Context, req api.DrainRequest) (answer drain.Answer, note string, err error) {
	if req.KeepPods {
		return answer, "", nil
	}
	self := m.Self()
	answer, err = m.kubernetes(ctx, podsRequest(req, self.Name, self.Addr))
	if answer.Forbidden {
		err = errMayNotDrain
	}
	switch {
	case answer.Objection != "":
		return answer, "", fmt.Errorf("cannot drain %s: %s", self.Name, answer.Objection)
	case err == nil:
		return answer, "", nil
	case m.runsKubernetes() && !req.Force:
		return answer, "", fmt.Errorf("cannot drain %s, as its pods cannot be evicted: %w; try again, or force the drain to leave them", self.Name, err)
	}
	// Somebody else's Kubernetes must not hold up the addresses.
	return drain.Answer{}, fmt.Sprintf("any pods stay on %s: %v", self.Name, err), nil
}

// resumeSelf tells Kubernetes last, as its API may need this node's replicas.
func (m *maintenance) resumeSelf(ctx context.Context, req api.DrainRequest) (api.DrainResult, error) {
	result, err := m.obey(ctx, req, state{Cordoned: true})
	self := m.Self()
	answer, untold := m.kubernetes(ctx, podsRequest(req, self.Name, self.Addr))
	if answer.Forbidden {
		untold = errMayNotDrain
	}
	if untold != nil {
		result.Note = fmt.Sprintf("a cordon from the drain of %s stays until Kubernetes lets it be lifted: %v", self.Name, untold)
		return result, err
	}
	result.KubernetesNode = answer.Node
	_ = m.enter(state{}) // else a restart tells Kubernetes once more
	return result, err
}

// obey enters the state that a request leads to, and moves the addresses.
func (m *maintenance) obey(ctx context.Context, req api.DrainRequest, next state) (api.DrainResult, error) {
	name := m.Self().Name
	m.recordDrain(name, req)
	m.forced = req.Force
	// A node with a failing disk is one that must still be drainable.
	unsaved := m.enter(next)
	result, err := m.election.SetDrained(ctx, next.Drained)
	if unsaved != nil {
		err = errors.Join(err, fmt.Errorf("done, but %s will forget it at a restart: %w", name, unsaved))
	}
	return result, err
}

// enter puts a state into effect, all but the election's part. The caller holds m.mu.
func (m *maintenance) enter(s state) error {
	m.drainServices(s.stopsReplicas(), m.forced)
	m.drainStore(s.Drained)
	m.state.Store(&s)
	wakeup.Raise(m.changed)
	return m.data.writeState(s)
}

// followDrain does what a drain or a resume has left for Kubernetes' answer, until ctx ends.
func (m *maintenance) followDrain(ctx context.Context) error {
	for ctx.Err() == nil {
		wait := wakeup.Never
		if !m.settleDrain(ctx) {
			wait = followDrainEvery
		}
		wakeup.Wait(ctx, m.changed, wait)
	}
	return nil
}

func (m *maintenance) settleDrain(ctx context.Context) (settled bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, self := m.state.Load(), m.Self()
	request := drain.Request{Action: drain.Look, Name: self.Name, Addr: self.Addr}
	if now.Cordoned {
		request.Action = drain.End
	} else if !now.Evicting {
		return true
	}
	answer, err := m.kubernetes(ctx, request)
	unanswered := err != nil || answer.Forbidden // an API server that has just started knows no rights yet
	givesUp := now.Evicting && m.forced
	if answer.Evicting || unanswered && !givesUp {
		return false
	}
	_ = m.enter(state{Drained: now.Drained}) // else a restart asks Kubernetes once more
	return true
}
