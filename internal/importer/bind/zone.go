package bind

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"drover/internal/escape"
	"drover/internal/importer/draft"
	"drover/internal/importer/source"
)

// maxZones is the limit of a map in drover.yaml.
const maxZones = 4096

func (r *reader) zone(block *statement, outer *scope, reach clients) {
	name := cmp.Or(strings.TrimSuffix(strings.ToLower(block.arg(1)), "."), ".")
	typeAt := &statement{}
	for _, s := range block.block {
		if s.keyword() == "type" {
			typeAt = s
		}
	}
	switch kind := strings.ToLower(typeAt.arg(1)); {
	case kind == "hint" || kind == "mirror" && name == ".":
		r.report.NotNeeded(block.at, "drover forwards, and never asks the root servers")
		r.useFiles(block)
		return
	case !strings.EqualFold(cmp.Or(block.arg(2), "in"), "in"):
		r.report.Unsupported(block.at, "drover serves only the class IN")
	case r.taken[name]:
		r.report.Unsupported(block.at, "there is a zone %s already", escape.Quote(name))
	case len(r.taken) == maxZones:
		r.report.Unsupported(block.at, "passes drover's limit of %d zones", maxZones)
	case kind == "master" || kind == "primary":
		r.primary(name, block, r.scope(block, outer), reach)
	case kind == "forward" || kind == "stub" || kind == "static-stub":
		r.forwardZone(name, block, r.scope(block, nil))
	case kind == "slave" || kind == "secondary":
		r.report.Unsupported(block.at, "drover is no secondary: all its nodes get a zone's file with the config; import the primary's files")
	default:
		r.report.Unsupported(block.at, "drover has no zones of the type %s", escape.Quote(kind))
	}
	r.useFiles(block)
	r.taken[name] = true
}

// useFiles lets the user name a zone's file on the command line too.
func (r *reader) useFiles(block *statement) {
	for _, s := range block.block {
		if s.keyword() == "file" {
			r.find(s.arg(1))
		}
	}
}

func (r *reader) find(name string) (path string, found bool) {
	if path, found = r.imp.Loader.Find(r.paths.root.Path, r.paths.resolve(name)); !found && !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(r.paths.root.Path), path)
	}
	return source.Abs(path), found
}

func (r *reader) primary(name string, block *statement, sc *scope, reach clients) {
	guarded := fmt.Sprintf("the zone %q", name)
	file := sc.settings["file"]
	if file == nil {
		r.report.Unsupported(block.at, "it has no file")
		return
	}
	r.report.Converted(sc.get("type").at)
	r.report.Converted(file.at)
	if s := sc.get("masterfile-format"); s != nil && s.arg(1) != "text" {
		r.report.Unsupported(s.at, "drover reads zone files as text; convert it with named-compilezone")
		return
	}
	if s := sc.settings["forwarders"]; s != nil && len(s.block) > 0 {
		r.report.Unsupported(s.at, "add a `forward` for each name that this zone delegates")
	}
	allowed, ok := r.narrow(reach, true, sc.get("allow-query"), guarded)
	if !r.onEveryAddress(sc.get("allow-query-on"), guarded) || !ok {
		return
	}
	if allowed.none() {
		r.report.Changed(block.at, "nobody may ask it, so it is left out")
		return
	}
	path, found := r.find(file.arg(1))
	keys, stock := r.stockZone(name, path, found)
	if !stock {
		// BIND derives no PTR records.
		keys = draft.Map().Set("file", draft.File(path).From(file.at)).Set("reverse", draft.Bool(false))
		keys.Set("transfer", r.transfer(block, sc, reach))
	} else {
		r.report.Changed(file.at, "the distribution's stock zone is written into the config, with an SOA and NS of drover's")
	}
	if !allowed.all() {
		keys.Set("allow", allowed.node())
	}
	r.out.Zones = append(r.out.Zones, &draft.Entry{Name: name, From: block.at, Keys: keys})
}

func (r *reader) transfer(block *statement, sc *scope, reach clients) *draft.Node {
	s := sc.get("allow-transfer")
	if s == nil {
		r.report.Changed(block.at, "nobody may copy the zone, where BIND up to 9.18 lets everyone; list secondaries under `transfer`")
		return nil
	}
	const guarded = "the transfer of zones"
	if cmp.Or(s.after("transport"), "tcp") != "tcp" || s.after("port") != "" {
		r.report.Guard(s.at, guarded, "drover copies zones over plain TCP, on every port that it listens on")
		return nil
	}
	set, _ := r.narrow(reach, true, s, guarded)
	if set.self || set.local {
		r.report.Changed(s.at, "`transfer` takes only addresses, so localhost and localnets become the loopback addresses")
		set.self, set.local = false, false
		set.add(prefixes("127.0.0.1/32", "::1/128")...)
	}
	if !set.none() {
		r.report.Changed(s.at, "drover sends no NOTIFY, so secondaries see a change only at their next refresh")
	}
	return set.node()
}

var (
	stockName = regexp.MustCompile(`^localhost(\.localdomain)?$|\.(in-addr|ip6)\.arpa$`)
	// onlyKeys matches the includes that hold nothing that drover could use.
	onlyKeys = regexp.MustCompile(`(^|/)((named\.root|named\.iscdlv|rndc|session)\.key|bind\.(keys|config))$`)
	// stockZones matches the includes with a distribution's own zones.
	stockZones = regexp.MustCompile(`(^|/)(named\.rfc1912\.zones|named\.conf\.default-zones|zones\.rfc1918|named\.root[.-]hints|named\.conf\.include)$`)
)

// stockZone writes out a zone that distributions ship, whose file goes with BIND's package.
func (r *reader) stockZone(name, path string, found bool) (*draft.Node, bool) {
	keys := draft.Map().Set("live", draft.Bool(false))
	data, _ := r.imp.Loader.Read(path, source.MaxFileSize)
	// Users copy and edit these files, and an edited one has addresses or names of theirs.
	if !stockName.MatchString(name) || found && !stockContent(string(data)) {
		return nil, false
	}
	switch filepath.Base(path) {
	case "named.localhost", "db.local", "localhost.zone":
		return keys.Set("names", draft.Map().Set("@", draft.Texts("127.0.0.1", "::1"))).Set("reverse", draft.Bool(false)), true
	case "named.loopback":
		return keys.Set("records", draft.Text("@ PTR localhost.")), true
	case "db.127":
		return keys.Set("records", draft.Text("1.0.0 PTR localhost.")), true
	case "named.empty", "db.empty", "db.0", "db.255":
		return keys, true
	}
	return nil, false
}

var recordData = regexp.MustCompile(`(?m)^[^;\n]*\s(?:A|AAAA|PTR|CNAME|MX|TXT|SRV)\s+(\S+)`)

func stockContent(text string) bool {
	for _, m := range recordData.FindAllStringSubmatch(text, -1) {
		if m[1] != "127.0.0.1" && m[1] != "::1" && m[1] != "localhost." {
			return false
		}
	}
	return true
}
