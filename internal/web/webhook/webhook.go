// Package webhook posts a node's events to a URL, in order, until each is taken.
package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"time"

	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/version"
	"drover/internal/wakeup"
)

const (
	postWithin = 10 * time.Second
	firstRetry = 250 * time.Millisecond
	lastRetry  = time.Minute
	// giveUpAfter keeps one event that a receiver chokes on from holding back the rest.
	giveUpAfter = time.Hour
)

// Numbered is an event and its place among those of its node.
type Numbered struct {
	notice.Event
	Number uint64
	Lost   uint64 // how many just before it were forgotten while they waited
}

// Source waits for the event that follows the one numbered done. Given 0, it goes
// on after the last that it was told of.
type Source func(ctx context.Context, done uint64) (Numbered, error)

// Body is what is posted.
type Body struct {
	ID      string `json:"id"` // the same if an event is posted again
	Cluster string `json:"cluster"`
	notice.Event
	Text string `json:"text"` // one line for Slack and its kin
}

// Counts are the outcomes of posting.
type Counts struct{ Delivered, Retried, Dropped uint64 }

// Poster is safe for concurrent use, but for Configure.
type Poster struct {
	next    Source
	changed func()

	settings *config.Webhook
	stop     func()

	mu      sync.Mutex
	counts  Counts
	failure error
}

// New returns a poster with no URL yet. It calls changed when Warnings does, which
// must not block.
func New(next Source, changed func()) *Poster {
	return &Poster{next: next, changed: changed, stop: func() {}}
}

// Configure posts with these settings until ctx ends. With nil, it stops.
func (p *Poster) Configure(ctx context.Context, cluster string, settings *config.Webhook) {
	if reflect.DeepEqual(settings, p.settings) {
		return
	}
	p.stop()
	p.note(nil, Counts{})
	p.settings = settings
	if settings == nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { p.run(ctx, cluster, settings) })
	p.stop = func() {
		cancel()
		running.Wait()
	}
}

// Counts returns the counters.
func (p *Poster) Counts() Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts
}

// Warnings lists what an operator should look at. A failure is no event, which
// would be posted in turn.
func (p *Poster) Warnings() notice.Warnings {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failure == nil {
		return nil
	}
	return notice.Warnings{notice.WebhookFailed.Warn("cannot post events to the webhook: %v", p.failure)}
}

func (p *Poster) note(failure error, more Counts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if failure != nil || p.failure != nil {
		p.changed()
	}
	p.failure = failure
	p.counts = Counts{p.counts.Delivered + more.Delivered, p.counts.Retried + more.Retried, p.counts.Dropped + more.Dropped}
}

func (p *Poster) run(ctx context.Context, cluster string, settings *config.Webhook) {
	client := newClient(settings)
	defer client.CloseIdleConnections()
	for done := uint64(0); ctx.Err() == nil; {
		event, err := p.next(ctx, done)
		if err != nil {
			wakeup.Sleep(ctx, time.Second)
			continue
		}
		p.mu.Lock()
		p.counts.Dropped += event.Lost
		p.mu.Unlock()
		if settings.Wants(event.Kind.String()) {
			p.deliver(ctx, client, settings, newBody(cluster, event.Event))
		}
		done = event.Number
	}
}

func (p *Poster) deliver(ctx context.Context, client *http.Client, settings *config.Webhook, body Body) {
	for began, pause := time.Now(), firstRetry; ctx.Err() == nil; pause = min(2*pause, lastRetry) {
		switch again, err := post(ctx, client, settings, body); {
		case err == nil:
			p.note(nil, Counts{Delivered: 1})
			return
		case ctx.Err() != nil:
		case !again || time.Since(began) > giveUpAfter:
			p.note(err, Counts{Dropped: 1})
			return
		default:
			p.note(err, Counts{Retried: 1})
			wakeup.Sleep(ctx, pause)
		}
	}
}

func newBody(cluster string, e notice.Event) Body {
	// Chat servers take <...> for links and mentions, and @channel for a mention.
	plain := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b", "\n", " ")
	about := e.Kind.String()
	if e.Subject != "" {
		about += " " + e.Subject
	}
	text := fmt.Sprintf("%s/%s: %s: %s", cluster, e.Node, about, e.Message)
	if e.Remedy != "" {
		text += ". " + e.Remedy
	}
	return Body{
		ID: fmt.Sprintf("%s-%s-%d", cluster, e.Node, e.Time.UnixNano()), Cluster: cluster, Event: e,
		Text: plain.Replace(text),
	}
}

func newClient(settings *config.Webhook) *http.Client {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: postWithin}
	if settings.CA != nil {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(settings.CA.Data)
	}
	// Events go where the config says, and nowhere else.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &http.Client{Transport: transport, Timeout: postWithin, CheckRedirect: stay}
}

// post says whether a failure may pass. No error has the URL's path, which often
// is a credential.
func post(ctx context.Context, client *http.Client, settings *config.Webhook, body Body) (again bool, err error) {
	data, err := json.Marshal(body)
	if err != nil {
		return false, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, settings.URL, bytes.NewReader(data))
	if err != nil {
		return false, errors.New("its URL cannot be used")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "drover/"+version.String())
	if settings.Token != "" {
		request.Header.Set("Authorization", "Bearer "+settings.Token)
	}
	response, err := client.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return true, wrapped.Err
	} else if err != nil {
		return true, err
	}
	response.Body.Close()
	status := response.StatusCode
	if status/100 == 2 {
		return false, nil
	}
	again = status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
	return again, fmt.Errorf("%s answers %d %s", request.URL.Host, status, http.StatusText(status))
}
