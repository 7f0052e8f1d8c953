package config

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"drover/internal/config/zonefile"
	"drover/internal/escape"
)

func (v value) zone(name string, budget *zonefile.Budget) Zone {
	f := v.optional().fields("a map with names, records or file")
	namesAt, recordsAt, fileAt := f.get("names").optional(), f.get("records").optional(), f.get("file")
	allowAt := f.get("allow")
	z := Zone{
		Name:    name,
		TTL:     uint32(f.get("ttl").duration(time.Minute, 0, 7*day) / time.Second),
		Live:    f.get("live").boolean(!fileAt.given()),
		Reverse: f.get("reverse").boolean(!allowAt.given()), // derived records answer everyone
	}
	if allowAt.given() {
		z.Allow = new(allowAt.clients(""))
	}
	transferAt := f.get("transfer")
	for _, item := range transferAt.list() {
		if subnet, ok := item.source("the IP or subnet of a secondary server"); ok {
			z.Transfer = append(z.Transfer, subnet)
		}
	}
	f.done()

	file, hasFile := fileAt.filePath()
	b := zonefile.New(name, z.TTL, budget, func(included string) (zonefile.Text, error) { return v.d.included(included, file) })
	if hasFile {
		if text, err := v.d.zoneText(file); err != nil {
			fileAt.errorf("%v", err)
		} else {
			b.Read(text)
			if b.Empty() && len(b.Errors) == 0 {
				fileAt.errorf("%s has no record of the zone %s", text.File, name)
			}
		}
	}
	for _, item := range recordsAt.list() {
		item.records(b)
	}
	for _, e := range namesAt.entries("a map from names to addresses") {
		e.zoneEntry(b, z)
	}
	z.Records = b.Finish()
	v.d.errs.addFindings(v.path, b.Errors)
	v.d.warnings.addFindings(v.path, b.Warnings)

	if z.Live && slices.ContainsFunc(z.Records, func(rr dns.RR) bool { return strings.EqualFold(rr.Header().Name, "*."+name) }) {
		v.warnf("the wildcard *.%s covers the nodes' domain: a host with it in its search list gets the wildcard's answer "+
			"for outside names too; put the wildcard one level down, as in *.apps", name)
	}
	isSOA := func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeSOA }
	if len(z.Transfer) > 0 && z.Live && slices.ContainsFunc(z.Records, isSOA) {
		transferAt.warnf("a written SOA keeps its serial, so secondaries will miss changes of nodes; leave the SOA out, or set live: false")
	}
	return z
}

func (d *decoder) zoneText(name string) (zonefile.Text, error) {
	f, err := d.bundled(name, MaxBundleSize)
	if err != nil {
		return zonefile.Text{}, err
	}
	return zonefile.Text{Place: zonefile.Place{File: f.Path, Line: 1}, Data: asUTF8(f.Data)}, nil
}

// included finds the file of an $INCLUDE. BIND starts a relative path at its
// working folder, which may have become the config's folder or the zone file's.
func (d *decoder) included(name, zoneFile string) (zonefile.Text, error) {
	text, err := d.zoneText(name)
	beside := filepath.Join(filepath.Dir(zoneFile), name)
	if errors.Is(err, fs.ErrNotExist) && !filepath.IsAbs(name) {
		return d.zoneText(beside)
	}
	return text, err
}

// records reads lines of a zone file that are written in the config.
func (v value) records(b *zonefile.Builder) {
	if !v.is(scalarNode) {
		v.mismatch(`lines of a zone file, such as "@ MX 10 mail"`)
		return
	}
	at := v.place()
	if strings.Contains(v.node.text, "\n") {
		at.Line++ // the text starts below its `|`
	}
	b.Read(zonefile.Text{Place: at, Data: []byte(v.node.text)})
}

func (v value) place() zonefile.Place { return zonefile.Place{File: v.d.errs.file, Line: v.at.line} }

// zoneEntry reads one of `names`.
func (v value) zoneEntry(b *zonefile.Builder, z Zone) {
	const want = "the name of a floating address, an IP, or a full DNS name"
	owner, err := zonefile.Name(v.key, z.Name)
	labels := strings.TrimPrefix(v.key, "*.")
	if err != nil || v.key != "@" && v.key != "*" && strings.ContainsFunc(labels, func(r rune) bool { return !isNameRune(r) }) {
		v.errorf(`expected a name in ASCII such as api, "*.apps", or "@" for the zone itself`)
		return
	}
	if !zonefile.Within(strings.ToLower(owner), z.Name) {
		v.errorf("is outside the zone %s; leave out the final dot", z.Name)
		return
	}
	header := func(kind uint16) dns.RR_Header {
		return dns.RR_Header{Name: owner, Rrtype: kind, Class: dns.ClassINET, Ttl: z.TTL}
	}
	for _, item := range v.atLeastOne("address") {
		text, ok := item.scalar(want)
		if !ok {
			continue
		}
		for _, h := range item.hosts(text) {
			switch {
			case h.ip.Is4():
				b.Add(&dns.A{Hdr: header(dns.TypeA), A: h.ip.AsSlice()}, item.place())
			case h.ip.Is6():
				b.Add(&dns.AAAA{Hdr: header(dns.TypeAAAA), AAAA: h.ip.AsSlice()}, item.place())
			case strings.Contains(h.name, "."):
				b.Add(&dns.CNAME{Hdr: header(dns.TypeCNAME), Target: dns.Fqdn(h.name)}, item.place())
			default:
				hint := didYouMean(text, v.d.addressNames())
				if hint == "" {
					hint = fmt.Sprintf("; for an alias, write the full name: %s", zonefile.Child(h.name, z.Name))
				}
				item.errorf("no address is named %s%s", escape.Quote(text), hint)
			}
		}
	}
}

// addFindings reports what was found in a zone, whichever file it is in.
func (r *report) addFindings(key string, findings []zonefile.Finding) {
	for _, f := range findings {
		r.count++
		if !r.full() {
			r.list = append(r.list, Error{File: f.File, Line: f.Line, Column: 1, Key: key, Message: f.Message})
		}
	}
}
