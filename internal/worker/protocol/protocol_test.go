package protocol

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"
)

func ask[Request, Value any](t *testing.T, handlers Handlers, op Op[Request, Value], request Request) Answer[Value] {
	t.Helper()
	keeper, worker := net.Pipe()
	defer keeper.Close()
	go handlers.Serve(op.Name, worker)
	answer, err := op.Ask(keeper, request)
	if err != nil {
		t.Fatal(err)
	}
	return answer
}

func TestAnswersRefusalsAndUnknownOperations(t *testing.T) {
	handlers := Handlers{}
	Goroutines.Handle(handlers, func(Nothing) (int, error) { return 7, nil })
	Cut.Handle(handlers, func(ips []netip.Addr) (Nothing, error) { return Nothing{}, errors.New("not " + ips[0].String()) })

	if got := ask(t, handlers, Goroutines, Nothing{}); got != (Answer[int]{Value: 7}) {
		t.Errorf("the answer is %+v", got)
	}
	if got := ask(t, handlers, Cut, []netip.Addr{netip.IPv6Loopback()}); got.Error != "not ::1" {
		t.Errorf("the refusal is %+v", got)
	}
	if got := ask(t, handlers, Op[string, int]{"later"}, "request"); !strings.Contains(got.Error, `"later"`) {
		t.Errorf("an unknown operation gets %+v", got)
	}
}
