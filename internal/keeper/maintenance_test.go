package keeper

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"drover/internal/api"
	"drover/internal/notice"
)

func TestADrainReachesItsNodeAndOutlastsARestart(t *testing.T) {
	h, n1, n2, _ := newHerd(t)
	for _, step := range []struct {
		via     *testNode
		request api.DrainRequest
		moves   int
		event   notice.Kind
	}{
		{n2, api.DrainRequest{Node: "N1"}, 1, notice.NodeDrained},
		{n1, api.DrainRequest{Node: "192.0.2.1", Resume: true}, 0, notice.NodeResumed},
	} {
		result, err := step.via.drain(t.Context(), step.request)
		must(t, err)
		saved, err := n1.data.readState(quiet)
		must(t, err)
		want := !step.request.Resume
		if n1.drained != want || n1.servicesDrained != want || saved.Drained != want {
			t.Errorf("after %+v the election has %v, the services %v and the disk %v", step.request, n1.drained, n1.servicesDrained, saved.Drained)
		}
		if len(result.Moves) != step.moves || h.holder != n2 || n1.events[len(n1.events)-1].Kind != step.event {
			t.Errorf("%+v gives %+v, and the events %v", step.request, result, n1.events)
		}
	}
	if n2.drained || len(n2.events) > 0 {
		t.Error("the node that passed it on is drained")
	}
}

func TestADrainThatAServiceCannotSpareMovesNothingUnlessForced(t *testing.T) {
	h, n1, n2, _ := newHerd(t)
	n2.obstacles = []api.Obstacle{{Service: "db", Reason: "db-0 cannot leave"}}
	_, err := n2.drain(t.Context(), api.DrainRequest{Node: "n1"})
	refuses(t, err, "cannot drain n1: db-0 cannot leave")
	if h.holder != n1 || n1.drained || n1.servicesDrained {
		t.Error("the refused drain has begun")
	}
	_, err = n2.drain(t.Context(), api.DrainRequest{Node: "n1", Force: true})
	if err != nil || !n1.servicesDrained {
		t.Errorf("the forced drain has not begun: %v", err)
	}
}

func TestWithoutTheAPIOnlyDroversOwnKubernetesHoldsADrainUp(t *testing.T) {
	_, n1, n2, _ := newHerd(t)
	n1.apiError, n2.apiError, n1.runsKubernetes = errors.New("no route"), errors.New("no route"), true
	result, err := n2.drain(t.Context(), api.DrainRequest{Node: "n2"})
	if err != nil || result.Note != "any pods stay on n2: no route" || !n2.servicesDrained {
		t.Errorf("beside somebody else's Kubernetes, the drain gives %+v and %v", result, err)
	}
	_, err = n1.drain(t.Context(), api.DrainRequest{Node: "n1"})
	refuses(t, err, "its pods cannot be evicted: no route")
	_, err = n1.drain(t.Context(), api.DrainRequest{Node: "n1", KeepPods: true})
	refuses(t, err, "it stops their kubelet")
	if n1.drained || n1.servicesDrained {
		t.Error("a refused drain has begun")
	}
	_, err = n1.drain(t.Context(), api.DrainRequest{Node: "n1", Force: true})
	if err != nil || !n1.servicesDrained {
		t.Errorf("the forced drain has not begun: %v", err)
	}
}

func TestANodeWithAFailingDiskIsDrainedAllTheSame(t *testing.T) {
	h, n1, n2, _ := newHerd(t)
	must(t, os.MkdirAll(filepath.Join(n1.data.path, stateFile, "in the way"), 0o700))
	_, err := n2.drain(t.Context(), api.DrainRequest{Node: "n1"})
	refuses(t, err, "done, but n1 will forget it at a restart")
	if h.holder == n1 || !n1.servicesDrained {
		t.Error("it is not drained")
	}
}

func TestADrainThatCannotArriveSaysWhy(t *testing.T) {
	_, n1, n2, n3 := newHerd(t)
	n2.down, n3.cutOff = true, true
	for node, want := range map[string]string{
		"n2": "n2 is down", "n3": "cannot reach n3 on TCP port 7642", "n4": `no node is named "n4"; there are n1, n2, n3`,
	} {
		_, err := n1.drain(t.Context(), api.DrainRequest{Node: node})
		refuses(t, err, want)
	}
}

func TestAMoveIsMadeByTheHolder(t *testing.T) {
	_, _, n2, _ := newHerd(t)
	for _, step := range []struct{ address, to, wantFrom, wantTo string }{
		{"front", "n3", "n1", "n3"},
		{"192.0.2.100", "n3", "n3", "n3"},
		{"front", "192.0.2.2", "n3", "n2"},
		{"front", "", "n2", "n1"},
	} {
		move, err := n2.move(t.Context(), api.MoveRequest{Address: step.address, To: step.to})
		if err != nil || move.From != step.wantFrom || move.To != step.wantTo {
			t.Errorf("%+v gives %+v, %v", step, move, err)
		}
	}
}

func TestAMoveThatCannotBeMadeSaysWhy(t *testing.T) {
	h, _, n2, n3 := newHerd(t)
	n2.unfit, n3.unfit = "its check fails", "no link"
	move := func(address, to string) error {
		_, err := n2.move(t.Context(), api.MoveRequest{Address: address, To: to})
		return err
	}
	refuses(t, move("back", ""), `no address is named "back"; there are front`)
	refuses(t, move("front", "n3"), "cannot move front: no node can take it; n3: no link")
	refuses(t, move("front", ""), "; n2: its check fails; n3: no link")
	h.holder = nil
	refuses(t, move("front", ""), "no node holds front: all are unfit")
}

func TestAQuestionToAllGetsAReplyForEach(t *testing.T) {
	_, n1, n2, n3 := newHerd(t)
	n1.down, n3.down = true, true // but n1 is known to hold an address, so others hear it
	peerStats.Serve(n1.routes, func(context.Context, api.None) (api.Stats, error) { return api.Stats{Node: "by call"}, nil })
	own := func(context.Context, api.None) (api.Stats, error) { return api.Stats{Node: "own"}, nil }
	replies := askAll(t.Context(), askWithin, n2.cluster, n2.all(t.Context()), peerStats, api.None{}, own)
	if len(replies) != 3 || replies[0].answer.Node != "by call" || replies[1].answer.Node != "own" {
		t.Fatalf("the replies are %+v", replies)
	}
	refuses(t, replies[2].err, "n3 is down")
	if others := n2.others(t.Context()); len(others) != 1 || others[0].Name != "n1" {
		t.Errorf("the others are %v", others)
	}
}
