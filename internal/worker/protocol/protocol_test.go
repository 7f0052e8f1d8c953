package protocol

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/api"
)

func pair(t *testing.T) (keeper, worker Line) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	keeper, worker = NewLine(fds[0]), NewLine(fds[1])
	t.Cleanup(func() {
		keeper.Close()
		worker.Close()
	})
	return keeper, worker
}

// serve runs until the test closes the line.
func serve(line Line, handlers Handlers) { _ = line.Serve(handlers) }

func TestAnswersRefusalsAndUnknownOperations(t *testing.T) {
	keeper, worker := pair(t)
	handlers := Handlers{}
	Goroutines.Tell(handlers, func() int { return 7 })
	Cut.Handle(handlers, func(ips []netip.Addr) (Nothing, error) {
		return Nothing{}, errors.New("not " + ips[0].String())
	})
	go serve(worker, handlers)

	if got, err := Goroutines.Ask(t.Context(), keeper, Nothing{}); got != 7 || err != nil {
		t.Errorf("the answer is %v, %v", got, err)
	}
	if _, err := Cut.Ask(t.Context(), keeper, []netip.Addr{netip.IPv6Loopback()}); !errors.Is(err, Refusal("not ::1")) {
		t.Errorf("the refusal is %v", err)
	}
	_, err := Op[string, int]{Name: "later"}.Ask(t.Context(), keeper, "request")
	if refusal, _ := errors.AsType[Refusal](err); !strings.Contains(string(refusal), `"later"`) {
		t.Errorf("an unknown operation gets %v", err)
	}
}

func TestAWorkerMayAskBeforeItAnswers(t *testing.T) {
	keeper, worker := pair(t)
	double, ofKeeper, ofWorker := Op[int, int]{Name: "double"}, Handlers{}, Handlers{}
	double.Handle(ofKeeper, func(n int) (int, error) { return 2 * n, nil })
	Goroutines.Handle(ofWorker, func(Nothing) (int, error) { return double.Ask(t.Context(), worker, 21) })
	go serve(keeper, ofKeeper)
	go serve(worker, ofWorker)
	if got, err := Goroutines.Ask(t.Context(), keeper, Nothing{}); got != 42 || err != nil {
		t.Errorf("the answer is %v, %v", got, err)
	}
}

func TestAskingAFrozenProcessEndsWithTheContext(t *testing.T) {
	keeper, _ := pair(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := Goroutines.Ask(ctx, keeper, Nothing{})
	if _, refused := errors.AsType[Refusal](err); err == nil || refused {
		t.Errorf("the error is %v", err)
	}
}

// Keepers and workers of earlier releases have a field for each input.
func TestInputsAreFieldsOfASetup(t *testing.T) {
	type fields struct {
		Base     string         `json:"base"`
		Replicas []api.Location `json:"replicas"`
	}
	encoded, err := json.Marshal(Setup{Base: "/etc", Inputs: Inputs{Replicas.Name: []byte(`[{"service":"db"}]`)}})
	var plain fields
	if err := errors.Join(err, json.Unmarshal(encoded, &plain)); err != nil || plain.Base != "/etc" || len(plain.Replicas) != 1 {
		t.Fatalf("%s is read as %+v, %v", encoded, plain, err)
	}
	encoded, err = json.Marshal(plain)
	var setup Setup
	if err := errors.Join(err, json.Unmarshal(encoded, &setup)); err != nil || !strings.Contains(string(setup.Inputs[Replicas.Name]), "db") {
		t.Errorf("%s is read as %+v, %v", encoded, setup, err)
	}
}
