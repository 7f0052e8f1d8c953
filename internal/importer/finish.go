package importer

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"drover/internal/config"
	"drover/internal/escape"
	"drover/internal/importer/draft"
	"drover/internal/importer/report"
	"drover/internal/importer/source"
	"drover/internal/phrase"
)

// finish writes the draft and has config check it. What config refuses is
// reported and left out, so that the rest is fit to run.
func finish(imp *draft.Import, opts Options) (*Result, error) {
	const header = `Made by "drover import". Every node gets this same file. After a change, run "drover check" on it.`
	for {
		t := assemble(imp, opts)
		refused, err := t.verify(imp)
		if err != nil {
			return nil, err
		}
		if !refused {
			entries := imp.Report.Entries()
			text := draft.Write(header+leftOut(entries), t.root).Bytes()
			if len(text) > config.MaxConfigSize {
				return nil, fmt.Errorf("the config would be larger than drover's limit of %d KiB", config.MaxConfigSize>>10)
			}
			return &Result{text, entries}, nil
		}
	}
}

// leftOut repeats in the output what is missing from it.
func leftOut(entries []report.Entry) string {
	const room = 50
	var lines []string
	for _, e := range entries {
		if e.Kind.Fails() {
			if e.File != "" {
				e.File = filepath.Base(e.File)
			}
			lines = append(lines, e.String())
		}
	}
	if len(lines) == 0 {
		return ""
	}
	return "\n\nTODO: these lines are not converted.\n  " + strings.Join(phrase.AtMost(room, lines), "\n  ")
}

// tree is the whole draft as one YAML value.
type tree struct {
	root  *draft.Node
	parts map[*draft.Node]part
}

// part is a piece of the draft that can be left out as a whole.
type part struct {
	name   string
	remove func()
}

func assemble(imp *draft.Import, opts Options) *tree {
	c := imp.Config
	t := &tree{draft.Map(), map[*draft.Node]part{}}
	t.root.Set("cluster", draft.Text(cmp.Or(opts.Cluster, "drover")))
	t.root.Set("nodes", nodes(imp, opts))
	t.root.Set("secret_file", draft.Text("secret").Comment(
		"The same on every node. Make it once: (umask 077; head -c 32 /dev/urandom | base64 > secret)"))
	t.root.Set("addresses", section(t, "address", &c.Addresses, func(a *draft.Address) (*draft.Entry, *draft.Node) {
		return &a.Entry, draft.Map().Set("ip", a.Written())
	}))
	t.root.Set("balancers", section(t, "balancer", &c.Balancers, func(b *draft.Balancer) (*draft.Entry, *draft.Node) {
		return &b.Entry, draft.Map().Set("listen", c.Listeners(b.Listen))
	}))
	plain := func(e *draft.Entry) (*draft.Entry, *draft.Node) { return e, draft.Map() }
	if d := c.DNS; d != nil {
		dns := draft.Map().Set("listen", c.Listeners(d.Listen)).Set("zones", section(t, "zone", &d.Zones, plain))
		t.root.Set("dns", dns.Merge(d.Keys).From(d.From).Comment(d.Comment))
		t.parts[dns] = part{"the name server", func() { c.DNS = nil }}
	}
	t.root.Set("services", section(t, "service", &c.Services, plain))
	for _, key := range c.Keys.Keys() {
		t.root.Set(key, c.Keys.Get(key))
		t.parts[c.Keys.Get(key)] = part{key, func() { c.Keys.Set(key, nil) }}
	}
	return t
}

// section writes a list of entries as a map. start returns an entry and its first keys.
func section[T comparable](t *tree, kind string, list *[]T, start func(T) (*draft.Entry, *draft.Node)) *draft.Node {
	m := draft.Map()
	for _, item := range *list {
		e, n := start(item)
		m.Set(e.Name, n.Merge(e.Keys).From(e.From).Comment(e.Comment))
		t.parts[n] = part{fmt.Sprintf("the %s %q", kind, e.Name), func() {
			*list = slices.DeleteFunc(*list, func(other T) bool { return other == item })
		}}
	}
	return m
}

func nodes(imp *draft.Import, opts Options) *draft.Node {
	if len(opts.Nodes) == 1 {
		if count, err := strconv.Atoi(opts.Nodes[0]); err == nil {
			return draft.Int(count)
		}
	}
	if len(opts.Nodes) > 0 {
		return draft.Texts(opts.Nodes...)
	}
	if known := slices.Compact(slices.SortedFunc(slices.Values(imp.Config.Nodes), netip.Addr.Compare)); len(known) > 0 {
		return draft.Strings(known).Comment("The machines that keepalived's unicast settings name.")
	}
	imp.Report.ToDo(source.Pos{}, "the files do not name all machines; give them with --nodes, or edit `nodes`")
	count := 3
	if imp.Config.NodeCount > 1 {
		count = imp.Config.NodeCount
	}
	return draft.Int(count).Comment("TODO: list the nodes' own addresses, or give their true count: they then find each other on the LAN.")
}

// verify leaves out the parts that config refuses, and reports whether there were any.
func (t *tree) verify(imp *draft.Import) (refused bool, err error) {
	read := func(name string) ([]byte, error) { return imp.Loader.Read(name, config.MaxBundleSize) }
	doc := draft.Write("", t.root)
	errs := config.Refusals(doc.Bytes(), source.Abs("."), read)
	for _, e := range errs {
		at, p := t.blame(doc.Path(e.Line))
		if e.File != "" { // only zone files have errors of their own
			zone := strings.Trim(strings.TrimPrefix(e.Key, "dns.zones"), `."[]`)
			at, p = source.Pos{File: e.File, Line: e.Line}, t.parts[t.root.Get("dns").Get("zones").Get(cmp.Or(zone, "."))]
		}
		if p.remove == nil && refused {
			continue // the next round will tell
		} else if p.remove == nil {
			return false, errors.New(escape.Printable(strings.TrimPrefix(e.Key+": "+e.Message, ": ")))
		}
		imp.Report.Add(at, report.Error, fmt.Sprintf("%s is left out, as drover refuses it: %s: %s", p.name, e.Key, e.Message))
		p.remove()
		refused = true
	}
	if refused {
		return true, nil
	}
	t.root.Walk(func(n *draft.Node) {
		if !n.IsFile() {
			return
		}
		if _, err := read(n.Value()); err != nil {
			imp.Report.ToDo(n.Origin(), "%s %v; put it there, or change the path in the config", n.Value(), err)
			n.Comment("TODO: this file " + err.Error())
		}
	})
	return false, nil
}

// blame returns the innermost statement and part of a path.
func (t *tree) blame(path []*draft.Node) (at source.Pos, p part) {
	for _, n := range path {
		at = cmp.Or(n.Origin(), at)
		if inner, ok := t.parts[n]; ok {
			p = inner
		}
	}
	return at, p
}
