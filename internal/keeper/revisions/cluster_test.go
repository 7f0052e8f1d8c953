package revisions

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/lab/pki"
	"drover/internal/mesh"
	"drover/internal/notice"
	"drover/internal/store/revision"
	"drover/internal/store/wire"
)

const (
	secret    = "a secret that only these tests use, ever"
	firstMain = `cluster: lab
nodes: 3
secret_file: secret
addresses: {front: 192.0.2.100}
services: {app: {command: [/bin/true], replicas: 2}}
balancers:
  a: {listen: 'front:80', mode: http, respond: {file: a.html}}
  b: {listen: ':443', mode: http, tls: {cert: site.pem}, respond: {file: b.html}}
`
)

var authority = pki.NewAuthority("lab")

// failer is a *testing.T or a *rapid.T.
type failer interface {
	Helper()
	Fatalf(string, ...any)
}

// cluster is real Revisions, each with its folders, around a store that is a list.
type cluster struct {
	t            failer
	dir          string
	clock        time.Time
	first        config.Files
	nodes        []*node
	stored       []wire.Revision
	quorum       bool
	full         bool   // the store takes no revision
	good, former string // versions of the service app
}

// folder is a copy of the config, whose files get their times from the cluster's clock.
type folder struct {
	*cluster
	path string
}

type node struct {
	folder
	*Revisions // nil while it is down
	name       string
	runs       config.Bundle
	configured int // how often
	events     []string
	verdict    Verdict
	old        bool   // it answers like the release before Bundle.Releases
	refuses    string // what its worker does not take, though it is not foreseen
}

// newCluster founds a cluster of three.
func newCluster(t failer, dir string) *cluster {
	c := &cluster{t: t, dir: dir, clock: time.Now(), quorum: true}
	c.first = config.Files{config.MainFile: []byte(firstMain), "a.html": []byte("a\n"), "b.html": []byte("b\n"), "site.pem": authority.Issue("first").PEM()}
	for i := range 3 {
		name := fmt.Sprint("n", i+1)
		c.nodes = append(c.nodes, &node{folder: c.newFolder(name, c.first), name: name})
		c.nodes[i].start()
	}
	c.settle()
	return c
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}

func (c *cluster) now() time.Time {
	c.clock = c.clock.Add(time.Millisecond)
	return c.clock
}

// settle lets a minute pass.
func (c *cluster) settle() {
	for range 4 {
		c.clock = c.clock.Add(15 * time.Second)
		for _, n := range c.live() {
			n.Step(context.Background())
		}
	}
}

func (c *cluster) live() []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n.Revisions == nil })
}

func (c *cluster) head() config.Bundle {
	bundle, err := unpack(c.stored[len(c.stored)-1].Content)
	c.must(err)
	return bundle
}

func (c *cluster) newFolder(name string, files config.Files) folder {
	f := folder{c, filepath.Join(c.dir, name)}
	c.must(os.RemoveAll(f.path))
	c.must(os.MkdirAll(f.path, 0o700))
	f.write("secret", secret)
	for name, content := range files {
		f.write(name, string(content))
	}
	return f
}

func (f folder) at(name string) string {
	if name == config.MainFile {
		name = "drover.yaml"
	}
	return filepath.Join(f.path, name)
}

func (f folder) read(name string) string {
	content, _ := os.ReadFile(f.at(name)) // a node may lack it
	return string(content)
}

func (f folder) write(name, content string) {
	f.must(os.MkdirAll(filepath.Dir(f.at(name)), 0o700))
	f.must(os.WriteFile(f.at(name), []byte(content), 0o600))
	f.must(os.Chtimes(f.at(name), time.Time{}, f.now()))
}

func (f folder) add(name, line string) { f.write(name, f.read(name)+line+"\n") }

// request is what `drover apply` sends for the folder.
func (f folder) request() (request api.ApplyRequest, err error) {
	_, request.Bundle, err = config.Load(f.at(config.MainFile), "")
	request.Host, _ = os.Hostname()
	request.Copies, request.SentAt = map[string]config.Copy{}, f.now()
	for name := range request.Bundle.Unpack() {
		request.Copies[name] = config.Folder{Main: f.at(config.MainFile), Base: f.path}.Copy(name)
	}
	return request, err
}

func (n *node) apply(from folder, flags ...func(*api.ApplyRequest)) (api.Applied, error) {
	request, err := from.request()
	if err != nil {
		return api.Applied{}, err
	}
	for _, flag := range flags {
		flag(&request)
	}
	return n.Apply(context.Background(), request)
}

func local(r *api.ApplyRequest)  { r.Local = true }
func revert(r *api.ApplyRequest) { r.Revert = true }
func force(r *api.ApplyRequest)  { r.Force = true }

func (n *node) place() Place {
	return Place{Config: n.at(config.MainFile), DataDir: filepath.Join(n.path, "data")}
}

// boot is a start up to the point where the node serves.
func (n *node) boot() {
	n.stop()
	origin, err := Boot(n.place(), n.now())
	n.must(err)
	n.resume(origin.CatchUp(func(at revision.Position) (Head, bool) { return peers{n}.Newer(context.Background(), at) }, n.now()))
}

func (n *node) resume(origin Origin) {
	n.runs = origin.Bundle
	n.Revisions = New(Options{
		Log: slog.New(slog.DiscardHandler), DataDir: n.place().DataDir, Origin: origin, Store: store{n}, Host: host{n}, Peers: peers{n},
		Now: n.now, Changed: func() {}, Event: func(kind notice.Kind, _, _ string) { n.events = append(n.events, kind.String()) },
	})
}

func (n *node) now() time.Time { return n.cluster.now() }

func (n *node) start() {
	n.boot()
	if n.quorum {
		n.Start(context.Background())
	} else if !n.Origin().Bundle.Bare {
		n.reload(context.Background(), "start") // without the wait
	}
	n.Step(context.Background())
}

func (n *node) stop() {
	if n.Revisions != nil {
		n.save()
	}
	n.Revisions = nil
}

func (n *node) hangUp() { n.Reload(context.Background()) }

// sync is `drover config --write` into a folder.
func (n *node) sync(into folder) {
	for name, content := range n.runs.Unpack() {
		if !config.IsFolder(name) && into.read(name) != string(content) {
			into.write(name, string(content))
		}
	}
	n.Look()
}

func (n *node) codes() (codes []string) {
	for _, w := range n.Warnings() {
		codes = append(codes, w.Code.String())
	}
	return codes
}

type store struct{ *node }

func (s store) Report() (report wire.Report) {
	report.Store.Quorum, report.Store.ID, report.Store.Generation = s.quorum, "store", 1
	report.Leads = s.node == s.live()[0]
	return report
}

func (s store) Revision(_ context.Context, number int64) (wire.Revision, error) {
	switch {
	case !s.quorum:
		return wire.Revision{}, wire.ErrNoQuorum
	case len(s.stored) == 0:
		return wire.Revision{}, nil
	case number == 0:
		number = int64(len(s.stored))
	}
	return s.stored[number-1], nil
}

func (s store) Revisions(context.Context) (list []api.Revision, _ error) {
	for _, r := range s.stored {
		list = append(list, r.Revision)
	}
	return list, nil
}

func (s store) Propose(ctx context.Context, p wire.Proposal) (wire.Proposed, error) {
	head, err := s.Revision(ctx, 0)
	switch {
	case err != nil || head.Digest == p.Digest:
		return wire.Proposed{Revision: head.Revision}, err
	case s.full:
		return wire.Proposed{}, errors.New("the store is full")
	case p.Base != nil && !head.Is(*p.Base):
		return wire.Proposed{}, wire.ErrStale
	}
	made := api.Revision{Number: head.Number + 1, Digest: p.Digest, Time: s.now(), Node: s.name, Note: p.Note}
	s.stored = append(s.stored, wire.Revision{Revision: made, Content: p.Content})
	for _, n := range s.live() {
		n.Announce(made)
	}
	return wire.Proposed{Revision: made, Changed: true}, nil
}

func (s store) Await(ctx context.Context, _ wire.Goal) (lags []api.Lag, _ error) {
	for _, n := range s.nodes {
		if n.Revisions == nil { // as while gossip still lists it
			lags = append(lags, api.Lag{Node: n.name, Reason: "its store process does not answer"})
			continue
		}
		n.Step(ctx)
		if running, _ := n.Running(); running.Error != "" {
			lags = append(lags, api.Lag{Node: n.name, Reason: running.Error})
		}
	}
	return lags, nil
}

type host struct{ *node }

func (h host) Try(*config.Config) Verdict {
	verdict := h.verdict
	verdict.Node = h.name
	return verdict
}

func (h host) Configure(_ context.Context, _ *config.Config, bundle config.Bundle) error {
	if h.refuses != "" && strings.Contains(string(bundle.Main), h.refuses) {
		return errors.New("its worker does not take the config")
	}
	h.runs = bundle
	h.configured++
	return nil
}

func (host) Broken() string                        { return "" }
func (host) Rekey(context.Context, [][]byte) error { return nil }
func (host) Foresee(context.Context, *config.Config, map[string]config.Labels) ([]string, error) {
	return nil, nil
}

func (h host) Services(context.Context) ([]api.Service, error) { return h.describeServices(), nil }

type peers struct{ *node }

func (p peers) others() []*node {
	return slices.DeleteFunc(p.live(), func(n *node) bool { return n == p.node })
}

func (p peers) Up(context.Context) (names []string) {
	for _, n := range p.live() {
		names = append(names, n.name)
	}
	return names
}

func (p peers) Members() (members []mesh.Member) {
	for _, n := range p.nodes {
		members = append(members, mesh.Member{Name: n.name, Alive: n.Revisions != nil})
	}
	return members
}

func (peers) Addresses(context.Context) []api.Address {
	return []api.Address{{Name: "front", Holder: "n1"}}
}

func (p peers) Newer(_ context.Context, than revision.Position) (newest Head, found bool) {
	for _, n := range p.others() {
		if head := n.Head(); head.Position.After(than) {
			newest, than, found = head, head.Position, true
		}
	}
	return newest, found
}

func (p peers) Prepare(_ context.Context, bundle config.Bundle) (verdicts []Verdict) {
	for _, n := range p.others() {
		verdict := n.Prepare(bundle)
		verdict.Releases = verdict.Releases && !n.old
		verdicts = append(verdicts, verdict)
	}
	return verdicts
}

func (p peers) Failures(context.Context) (failures []api.Lag) {
	for _, n := range p.live() {
		if why := n.Revisions.now().cannot; why != "" {
			failures = append(failures, api.Lag{Node: n.name, Reason: why})
		}
	}
	return failures
}
