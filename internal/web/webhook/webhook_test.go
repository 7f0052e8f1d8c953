package webhook

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/notice"
)

// play posts events of these kinds, and returns once the poster asks for more.
func play(t *testing.T, settings config.Webhook, kinds ...string) *Poster {
	idle := make(chan struct{})
	p := New(func(ctx context.Context, done uint64) (Numbered, error) {
		if int(done) < len(kinds) {
			next := Numbered{Number: done + 1}
			err := next.Kind.UnmarshalText([]byte(kinds[done]))
			return next, err
		}
		close(idle)
		<-ctx.Done()
		return Numbered{}, ctx.Err()
	}, func() {})
	p.Configure(t.Context(), "lab", &settings)
	<-idle
	return p
}

func TestOrderRetriesAndRefusals(t *testing.T) {
	var got []string
	statuses := []int{503, 429, 200, 400, 307, 204}
	receiver := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body Body
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil || r.Header.Get("Authorization") != "Bearer token" || r.URL.Path != "/hook" {
			t.Errorf("%s with %v: %v", r.URL, r.Header, err)
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(statuses[len(got)])
		got = append(got, body.Kind.String())
	}))
	defer receiver.Close()
	ca := &config.File{Data: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: receiver.Certificate().Raw})}
	p := play(t, config.Webhook{URL: receiver.URL + "/hook", Token: "token", CA: ca, Events: []string{"a-*"}}, "a-1", "b", "a-2", "a-3", "a-4")
	if want := []string{"a-1", "a-1", "a-1", "a-2", "a-3", "a-4"}; !slices.Equal(got, want) {
		t.Errorf("posted %v; want %v", got, want)
	}
	if p.Counts() != (Counts{Delivered: 2, Retried: 2, Dropped: 2}) || len(p.Warnings()) > 0 {
		t.Errorf("counts %+v, warnings %v", p.Counts(), p.Warnings())
	}
}

func TestNoFailureShowsTheURLsSecret(t *testing.T) {
	receiver := httptest.NewServer(http.NotFoundHandler())
	settings := config.Webhook{URL: strings.Replace(receiver.URL, "//", "//me:hush@", 1) + "/hush?hush"}
	if w := play(t, settings, "a").Warnings(); len(w) != 1 || !strings.Contains(w[0].Message, "404") || strings.Contains(w[0].Message, "hush") {
		t.Errorf("warnings: %v", w)
	}
	receiver.Close()
	if again, err := post(t.Context(), newClient(&settings), &settings, Body{}); !again || strings.Contains(err.Error(), "hush") {
		t.Errorf("again %v: %v", again, err)
	}
}

func TestTextMentionsNobody(t *testing.T) {
	const message = "<!channel> @all\n<https://example.com|&>"
	body := newBody("lab", api.Event{Node: "n1", Kind: notice.ReplicaFailed, Subject: "web-0", Message: message})
	if want := "lab/n1: replica-failed web-0: &lt;!channel&gt; @\u200ball &lt;https://example.com|&amp;&gt;"; body.Text != want || body.Message != message {
		t.Errorf("got %+v", body)
	}
}

func TestTextEndsWithTheRemedy(t *testing.T) {
	body := newBody("lab", api.Event{Node: "n1", Kind: notice.DNSUpstreamDown.Kind(), Message: "it fails"}.Explained())
	if body.Text != "lab/n1: dns-upstream-down: it fails. Check that server." || body.Severity != notice.SeverityWarning {
		t.Errorf("got %+v", body)
	}
}
