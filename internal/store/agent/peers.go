package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"drover/internal/disk"
	"drover/internal/store/member"
	"drover/internal/store/transport"
	"drover/internal/store/wire"
)

const (
	profilePath    = "/drover/v1/card"
	defragmentPath = "/drover/v1/defragment"
	pausePath      = "/drover/v1/pause"
	maxProfile     = 1 << 20
	askTimeout     = 2500 * time.Millisecond
	// retryAfter is the pause before a node that failed to answer is asked again.
	retryAfter = 500 * time.Millisecond
	// Giving up ends the connection. A large cluster is slower to do that and to try again,
	// or all the handshakes would keep a busy node from answering.
	waitPerNode, retryPerNode = 500 * time.Millisecond, 100 * time.Millisecond
)

// peers is what the other nodes' stores have said.
type peers struct {
	boot    string
	issuing sync.Mutex // guards the next two
	seq     uint64
	awaits  int64

	mu   sync.Mutex
	byID map[string]*peer
}

type peer struct {
	profile profile
	answers bool
	heard   time.Time
	asked   time.Time
	asking  bool
	told    profile       // this node's profile, as the peer last had it
	skew    time.Duration // of its clock against this node's
}

// profile returns a node's last profile, and whether the node still answers.
func (p *peers) profile(id string) (profile, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if peer := p.byID[id]; peer != nil {
		return peer.profile, peer.answers
	}
	return profile{}, false
}

// answering returns the nodes that answer, in the order of their IDs.
func (p *peers) answering() (list []peer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	list = make([]peer, 0, len(p.byID))
	for _, id := range slices.Sorted(maps.Keys(p.byID)) {
		if p.byID[id].answers {
			list = append(list, *p.byID[id])
		}
	}
	return list
}

// await asks the other nodes to tell of their index until it has come this far.
func (p *peers) await(index int64) {
	p.issuing.Lock()
	defer p.issuing.Unlock()
	p.awaits = max(p.awaits, index)
}

// update changes the entry of a node that the keeper lists.
func (p *peers) update(id string, change func(*peer)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if peer := p.byID[id]; peer != nil {
		change(peer)
	}
}

// hear takes a profile, and reports whether it is news.
func (p *peer) hear(c profile) bool {
	news := !p.answers
	p.answers, p.heard = true, time.Now()
	if c.Passing.Boot != p.profile.Passing.Boot || c.Passing.Seq > p.profile.Passing.Seq {
		news = news || !c.sameNews(p.profile)
		p.profile = c
	}
	return news
}

// due reports whether it is time to swap profiles. News goes out at once. Without
// any, only the leader keeps a close watch, and is closely watched.
func (p *peer) due(node wire.Node, own profile, nodes int) bool {
	period := time.Duration(min(max(nodes, 10), 30)) * time.Second
	switch {
	case p.asking || (!node.Up && !p.answers):
		return false
	case !p.answers:
		return time.Since(p.asked) >= max(retryAfter, time.Duration(nodes)*retryPerNode)
	case own.isNewsTo(p.profile, p.told) || time.Since(p.asked) > 3*period:
		return true
	case !node.Up, own.Leads && slices.ContainsFunc(own.Entries, func(e member.Entry) bool { return e.Instance.Node() == node.ID }):
		period = 800 * time.Millisecond
	case p.profile.Leads:
		period = 1800 * time.Millisecond
	}
	return time.Since(p.heard) >= period
}

func (a *Agent) exchangeProfiles(ctx context.Context) {
	client := a.peerClient()
	a.changed.repeat(ctx, time.Second, func() {
		own, nodes := a.profile(), a.inputs.Load().Nodes
		a.changed.rest.Store(int64(restAmong(len(nodes))))
		a.peers.mu.Lock()
		defer a.peers.mu.Unlock()
		listed := map[string]*peer{}
		for _, node := range nodes {
			if node.ID == own.ID {
				continue
			}
			p := a.peers.byID[node.ID]
			if p == nil {
				p = &peer{}
			}
			listed[node.ID] = p
			if p.due(node, own, len(nodes)) {
				p.asking, p.asked = true, time.Now()
				go a.ask(ctx, client, node.ID, own)
			}
		}
		a.peers.byID = listed
	})
}

// ask swaps profiles with one node.
func (a *Agent) ask(ctx context.Context, client *http.Client, id string, own profile) {
	ctx, cancel := context.WithTimeout(ctx, max(askTimeout, time.Duration(len(a.inputs.Load().Nodes))*waitPerNode))
	defer cancel()
	began := time.Now()
	defer time.AfterFunc(askTimeout, func() {
		a.peers.update(id, func(p *peer) { p.answers = p.answers && p.heard.After(began) })
		a.changed.notify()
	}).Stop()
	var theirs profile
	request, _ := json.Marshal(own) // plain data
	answer, err := callPeer(ctx, client, id, profilePath, request)
	if err == nil {
		err = disk.Decode(answer, profileFormat, &theirs)
	}
	took, now, news := time.Since(began), a.profile(), false
	a.peers.update(id, func(p *peer) {
		p.asking = false
		if err != nil {
			news, p.answers = p.answers, false
			return
		}
		news, p.told = p.hear(theirs) || !now.sameNews(own), own
		if took < time.Second {
			p.skew = theirs.Passing.Time.Sub(began.Add(took / 2))
		}
	})
	if news {
		a.changed.notify()
	}
}

func (a *Agent) answerProfile(w http.ResponseWriter, r *http.Request) {
	var theirs profile
	request, err := io.ReadAll(io.LimitReader(r.Body, maxProfile))
	if err == nil {
		err = disk.Decode(request, profileFormat, &theirs)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	news := false
	a.peers.update(theirs.ID, func(p *peer) { news = p.hear(theirs) })
	if news {
		a.changed.notify()
	}
	_ = json.NewEncoder(w).Encode(a.profile()) // the peer asks again
}

// peerClient reaches nodes by their IDs, given as the URL's host.
func (a *Agent) peerClient() *http.Client {
	return &http.Client{Transport: &http.Transport{
		IdleConnTimeout: 2 * time.Minute, DisableCompression: true,
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			id, _, _ := net.SplitHostPort(addr)
			return a.transport.Dial(ctx, id, "", transport.HTTP)
		},
	}}
}

func callPeer(ctx context.Context, client *http.Client, id, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+id+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header["Idempotency-Key"] = nil // may be sent again if the connection was stale
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxProfile))
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(answer))
	}
	return answer, err
}
