// Package zonefile reads DNS zones in the master file format of RFC 1035, as
// BIND does, and checks them.
//
// Lines and directives are handled here and a record's data by miekg/dns, whose
// own zone parser tells no record's line, and differs from BIND in $INCLUDE,
// $GENERATE and default TTLs.
package zonefile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/miekg/dns"
)

// The limits of all the zones that share a Budget.
const (
	MaxRecords      = 500_000
	MaxText         = 64 << 20 // bytes, with $INCLUDE and $GENERATE written out
	MaxIncludeDepth = 8
	maxTypes        = 100 // of one name
	maxFindings     = 101 // of each kind, in one zone
)

// Place is a line of a file.
type Place struct {
	File string
	Line int
}

func (p Place) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// Finding is a mistake, or a likely slip.
type Finding struct {
	Place
	Message string
}

// Text is a file, or a part of one that begins on a later line.
type Text struct {
	Place
	Data []byte // UTF-8, with no byte order mark
}

// Budget counts what has been read. Its zero value is ready for use.
type Budget struct{ records, text int }

func (b *Budget) spent() bool { return b.records > MaxRecords || b.text > MaxText }

// Builder collects the records of one zone.
type Builder struct {
	Errors, Warnings []Finding

	apex    string
	ttl     uint32
	budget  *Budget
	include func(name string) (Text, error)

	records []record
	packed  []byte
}

type record struct {
	dns.RR
	at    Place
	owner string // in lower case
	// relative is set if the data's last word has no final dot.
	relative bool
}

// New starts the zone at apex, a result of Name. Records for which a text
// implies no TTL get ttl. include finds the file of an $INCLUDE.
func New(apex string, ttl uint32, budget *Budget, include func(name string) (Text, error)) *Builder {
	return &Builder{apex: strings.ToLower(apex), ttl: ttl, budget: budget, include: include}
}

// Add adds a record whose owner is a result of Name.
func (b *Builder) Add(rr dns.RR, at Place) { b.add(rr, at, false) }

// Empty reports whether the zone has no record so far.
func (b *Builder) Empty() bool { return len(b.records) == 0 }

func (b *Builder) add(rr dns.RR, at Place, relative bool) {
	b.budget.records++
	if b.budget.records > MaxRecords {
		b.errorf(at, "the zones pass the limit of %d records", MaxRecords)
		return
	}
	rr, err := b.throughWire(rr)
	if err != nil {
		b.errorf(at, "this record cannot be sent: %s", strings.ReplaceAll(err.Error(), "dns: ", ""))
		return
	}
	h := rr.Header()
	r := record{RR: rr, at: at, owner: strings.ToLower(h.Name), relative: relative}
	if h.Rrtype == dns.TypeSOA && r.owner != b.apex {
		b.errorf(at, "the SOA record is for %s, but this zone is %s", h.Name, b.apex)
		return
	}
	if !Within(r.owner, b.apex) {
		b.warnf(at, "%s is outside the zone %s, so its record is ignored", h.Name, b.apex)
		return
	}
	b.records = append(b.records, r)
}

// throughWire proves that a record can be sent, and gives the names in its data
// the spelling that they have in a query.
func (b *Builder) throughWire(rr dns.RR) (dns.RR, error) {
	if kind := rr.Header().Rrtype; kind == dns.TypeA || kind == dns.TypeAAAA {
		return rr, nil
	}
	if need := dns.Len(rr) + 1; need > len(b.packed) {
		b.packed = make([]byte, 2*need)
	}
	end, err := dns.PackRR(rr, b.packed, 0, nil, false)
	if err != nil {
		return nil, err
	} else if end > dns.MaxMsgSize-dns.MinMsgSize {
		return nil, errors.New("it is too long")
	}
	rr, _, err = dns.UnpackRR(b.packed[:end], 0)
	return rr, err
}

func (b *Builder) errorf(at Place, format string, args ...any) {
	if len(b.Errors) < maxFindings {
		b.Errors = append(b.Errors, Finding{at, fmt.Sprintf(format, args...)})
	}
}

func (b *Builder) warnf(at Place, format string, args ...any) {
	if len(b.Warnings) < maxFindings {
		b.Warnings = append(b.Warnings, Finding{at, fmt.Sprintf(format, args...)})
	}
}

func (b *Builder) givenUp() bool { return len(b.Errors) == maxFindings || b.budget.spent() }
