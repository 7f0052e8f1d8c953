// Package importer turns the config files of other programs into one drover.yaml.
// Each format has a package of its own, which writes to a draft and accounts
// for every statement in a report.
package importer

import (
	"net/netip"
	"slices"

	"drover/internal/importer/draft"
	"drover/internal/importer/report"
	"drover/internal/importer/source"
)

// Options supply what the files cannot tell.
type Options struct {
	Cluster  string
	Nodes    []string     // hosts, or one count; empty: what the files tell
	Floating []netip.Addr // IPs that are to move between the nodes, besides keepalived's
	Forward  []string     // the name servers that take over from BIND's own recursion
	// Env looks up a variable that the input uses. nil knows none.
	Env func(name string) (string, bool)
}

// Result is a config and what became of each statement.
type Result struct {
	YAML   []byte
	Report []report.Entry
}

// Complete reports whether nothing was unsupported.
func (r *Result) Complete() bool {
	return !slices.ContainsFunc(r.Report, func(e report.Entry) bool { return e.Kind.Fails() })
}

// Import reads the files at paths. It fails if one cannot be read or parsed.
func Import(paths []string, opts Options) (*Result, error) {
	loader := &source.Loader{}
	var files []*source.File
	seen := map[string]bool{}
	for _, path := range paths {
		if seen[source.Abs(path)] {
			continue
		}
		seen[source.Abs(path)] = true
		f, err := loader.Open(path)
		if err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return Convert(loader, files, opts)
}

// Convert is Import for files that are read already.
func Convert(loader *source.Loader, files []*source.File, opts Options) (*Result, error) {
	imp := &draft.Import{Config: draft.NewConfig(), Report: &report.Report{}, Loader: loader, Env: opts.Env, Floating: opts.Floating, Forward: opts.Forward}
	for _, node := range opts.Nodes {
		if ip, err := netip.ParseAddr(node); err == nil {
			imp.Nodes = append(imp.Nodes, ip)
		}
	}
	if imp.Env == nil {
		imp.Env = func(string) (string, bool) { return "", false }
	}
	known := formats()
	groups := make([][]*source.File, len(known))
	var strangers []*source.File
	for _, f := range files {
		if i := detect(known, f); i >= 0 {
			groups[i] = append(groups[i], f)
		} else {
			strangers = append(strangers, f)
		}
	}
	for i, group := range groups {
		if len(group) == 0 {
			continue
		}
		if err := known[i].convert(imp, group); err != nil {
			return nil, err
		}
	}
	for _, f := range strangers {
		switch whole := (source.Pos{File: f.Path}); {
		case len(strangers) == len(files):
			return nil, whole.Errorf("%s", whyUnknown(f))
		case !loader.Used(f.Path):
			imp.Report.Unsupported(whole, "it %s, and none of the other files refers to it", whyUnknown(f))
		}
	}
	combine(imp)
	return finish(imp, opts)
}
