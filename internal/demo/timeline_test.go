package demo

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"drover/internal/lab/cluster"
	"drover/internal/lab/labtest"
	"drover/internal/lab/traffic"
)

func TestTimelineShowsAnswersAndSilence(t *testing.T) {
	l := labtest.New(t)
	web, n1 := l.AddHost("web"), l.AddHost("n1")
	backend, err := traffic.Serve(web.Host, ":80")
	if err != nil {
		t.Fatal(err)
	}
	defer backend.Close()
	var out strings.Builder
	d := &demo{
		screen: screen{out: &out},
		nodes:  []*cluster.Node{{Host: n1.Host}},
		client: traffic.Client{From: n1.Host, To: netip.AddrPortFrom(web.IP(), 80), Timeout: time.Second},
	}

	labtest.Eventually(t, "a row with answers", func() bool {
		out.Reset()
		_, err := d.watch(t.Context(), 1, nil)
		return err == nil && strings.Contains(out.String(), answered) && strings.HasSuffix(out.String(), "  through n1      to web\n")
	})
	t.Log("\n" + out.String())

	out.Reset()
	backend.Close()
	report, err := d.watch(t.Context(), 1, nil)
	if want := indent + strings.Repeat(silent, 40) + "  no answer\n"; err != nil || out.String() != want || report.Gap() < time.Second {
		t.Errorf("drew %q with a gap of %s (error: %v); want %q", &out, report.Gap(), err, want)
	}
}
