// Package keepalived imports keepalived.conf, as keepalived.conf(5) of version
// 2.2 describes it. Each file is one node's, and all merge into one config.
package keepalived

import (
	"regexp"
	"slices"

	"drover/internal/importer/draft"
	"drover/internal/importer/report"
	"drover/internal/importer/source"
)

var telling = regexp.MustCompile(`^\s*(@\S+\s+)?(global_defs|vrrp_(instance|script|sync_group|track_\w+)|virtual_server(_group)?|` +
	`real_server|virtual_router_id|virtual_ipaddress|static_(ipaddress|routes))(\s|\{|$)|^\s*include[rmwba]?\s+[^;]+$`)

// Score counts the lines that only keepalived's files have.
func Score(f *source.File) (score int) {
	for _, text := range f.Lines {
		if telling.MatchString(uncomment(text)) {
			score++
		}
	}
	return score
}

// node is the config of one machine.
type node struct {
	id         string // its config ID, if the file has conditions
	loader     *source.Loader
	statements []*statement
	directives []report.Entry // the verdicts on includes and parameters

	globals
	trackers map[trackerName]*statement
	defined  map[*statement]tracker
	groups   map[string]*statement // of virtual servers
}

// Convert merges the files of all nodes into the draft.
func Convert(imp *draft.Import, files []*source.File) error {
	nodesOf, errs := make([][]*node, len(files)), make([]error, len(files))
	for i, f := range files {
		nodesOf[i], errs[i] = read(imp, f)
	}
	var nodes []*node
	for _, i := range imp.Loader.Roots(files) {
		if errs[i] != nil {
			return errs[i]
		}
		nodes = append(nodes, nodesOf[i]...)
	}
	var units []*unit
	for _, n := range nodes {
		n.readGlobals()
		units = append(units, n.units()...)
	}
	addAddresses(imp, units)
	addBalancers(imp.Config, nodes)
	for _, n := range nodes {
		for _, e := range n.directives {
			imp.Report.Expect(e.Pos, e.Statement)
			imp.Report.Add(e.Pos, e.Kind, e.Message)
		}
		account(imp.Report, n.statements)
	}
	return nil
}

// read returns a node for each host that the file's conditions tell apart.
func read(imp *draft.Import, f *source.File) ([]*node, error) {
	var (
		ids    = []string{""}
		passes []*expander
	)
	for i := 0; i < len(ids); i++ {
		x := &expander{imp: imp, id: ids[i], ids: slices.Clone(ids[1:]), parameters: map[string]string{"_HASH": "#", "_BANG": "!"}}
		if x.id != "" {
			x.parameters["_INSTANCE"] = x.id
		}
		if i > 0 { // the limits hold for all passes together
			x.steps, x.work = passes[i-1].steps, passes[i-1].work
		}
		if err := x.file(f); err != nil {
			return nil, err
		}
		ids, passes = append(ids[:1], x.ids...), append(passes, x)
	}
	if len(passes) > 2 { // with one name, the other host is the one that has none
		passes = passes[1:]
	}
	var nodes []*node
	for _, x := range passes {
		statements, err := parse(x.lines)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, &node{id: x.id, loader: imp.Loader, statements: statements, directives: x.verdicts})
	}
	return nodes, nil
}
