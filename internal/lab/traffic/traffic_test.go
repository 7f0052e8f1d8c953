package traffic_test

import (
	"errors"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"drover/internal/lab/labtest"
	"drover/internal/lab/traffic"
)

func serve(t *testing.T) (*traffic.Backend, traffic.Client, *labtest.Host) {
	t.Parallel()
	l := labtest.New(t)
	web, client := l.AddHost("web"), l.AddHost("client")
	backend, err := traffic.Serve(web.Host, ":80")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(backend.Close)
	return backend, traffic.Client{From: client.Host, To: netip.AddrPortFrom(web.IP(), 80), Timeout: labtest.Patience}, web
}

func TestBackendNamesItselfAndItsPeer(t *testing.T) {
	_, client, web := serve(t)
	for to, from := range map[netip.Addr]netip.Addr{web.IP(): client.From.IP(), web.IP6(): client.From.IP6()} {
		client.To = netip.AddrPortFrom(to, 80)
		if got, err := client.Get(); err != nil || got.Backend != "web" || got.Peer != from {
			t.Errorf("got %+v, %v; want web and %s", got, err, from)
		}
	}
}

func TestReadinessAndGracefulStop(t *testing.T) {
	backend, client, web := serve(t)
	readyz := func() string { return web.Run("curl", "-si", "--noproxy", "*", "http://127.0.0.1/readyz") }
	if got := readyz(); !strings.Contains(got, "200 OK") {
		t.Errorf("ready: %q", got)
	}
	backend.SetReady(false)
	if got := readyz(); !strings.Contains(got, "503") {
		t.Errorf("not ready: %q", got)
	}
	stream, err := client.Stream()
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	if err := errors.Join(backend.Stop(t.Context(), 0), stream.Ping()); err != nil {
		t.Errorf("a stream after Stop: %v", err)
	}
	if _, err := client.Get(); err == nil {
		t.Error("a stopped backend answered")
	}
	backend.Close()
	if err := stream.Wait(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a stream after Close: %v", err)
	}
}

func TestClientsNoticeADeadBackend(t *testing.T) {
	backend, client, _ := serve(t)
	hold := func() *traffic.Held {
		held, err := client.Hold(3, 10*time.Millisecond)
		if err != nil {
			t.Fatal(err)
		}
		return held
	}
	if broken := hold().Release(); len(broken) > 0 {
		t.Errorf("with a living backend: %v", broken)
	}
	held, probe := hold(), client.Probe(10*time.Millisecond)
	defer probe.Stop()
	labtest.Eventually(t, "answers", func() bool { return len(probe.Report().Answers) > 3 })
	backend.Close()
	labtest.Eventually(t, "failures", func() bool { return len(probe.Report().Failures) > 10 })
	if broken := held.Release(); len(broken) != 3 {
		t.Errorf("broken = %v, want all 3", broken)
	}
}

func TestGapCountsBothEnds(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	for want, seconds := range map[time.Duration][]int64{10: {}, 6: {6, 8}, 5: {2, 7}, 7: {1, 3, 20}} {
		r := traffic.Report{Start: at(0), End: at(10)}
		for _, s := range seconds {
			r.Answers = append(r.Answers, traffic.Answer{Time: at(s)})
		}
		if got := r.Gap(); got != want*time.Second {
			t.Errorf("answers at %v: gap = %s, want %d s", seconds, got, want)
		}
	}
}
