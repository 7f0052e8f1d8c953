package services

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"

	"drover/internal/scheduler"
)

// The layouts of the schedule in the store. A record's `format` tells which it has.
const (
	// oneRecord is the JSON of a scheduler.Schedule. An earlier release reads no other.
	oneRecord = 1
	// byService has a record for each service below a head, which changes with every one of them.
	byService = 2
)

const (
	// packFrom is the size from which a record is compressed. That keeps a change to
	// every service, at the config's limits, within one request to etcd.
	packFrom = 768
	// largestRecord leaves room in a request to etcd, which takes 2 MiB.
	largestRecord = 2<<20 - 64<<10
)

// lists are the parts of a schedule that are stored by service. All else is in the head.
var lists = []list{
	listOf(func(s *schedule) *[]scheduler.Assignment { return &s.Assignments }, func(a scheduler.Assignment) string { return a.Service }),
	listOf(func(s *schedule) *[]scheduler.Home { return &s.Homes }, func(h scheduler.Home) string { return h.Service }),
	listOf(func(s *schedule) *[]scheduler.Home { return &s.Abandoned }, func(h scheduler.Home) string { return h.Service }),
	listOf(func(s *schedule) *[]scheduler.Bar { return &s.Bars }, func(b scheduler.Bar) string { return b.Service }),
	listOf(func(s *schedule) *[]scheduler.Good { return &s.Good }, func(g scheduler.Good) string { return g.Service }),
	listOf(func(s *schedule) *[]scheduler.Pin { return &s.Images }, func(p scheduler.Pin) string { return p.Service }),
}

type schedule = scheduler.Schedule

// A list moves one field between a whole schedule and its services' parts.
type list struct {
	split func(whole *schedule, parts map[string]*schedule)
	join  func(whole, part *schedule)
}

func listOf[T any](field func(*schedule) *[]T, serviceOf func(T) string) list {
	split := func(whole *schedule, parts map[string]*schedule) {
		for _, item := range *field(whole) {
			service := serviceOf(item)
			if parts[service] == nil {
				parts[service] = &schedule{}
			}
			*field(parts[service]) = append(*field(parts[service]), item)
		}
		*field(whole) = nil
	}
	join := func(whole, part *schedule) { *field(whole) = append(*field(whole), *field(part)...) }
	return list{split, join}
}

// split makes the records of a schedule: the head, and the others by service.
func split(whole schedule, layout int) (head record, parts map[string]record) {
	services := map[string]*schedule{}
	if layout == byService {
		for _, l := range lists {
			l.split(&whole, services)
		}
	}
	parts = map[string]record{}
	for name, part := range services {
		parts[name] = record{layout, *part}
	}
	return record{layout, whole}, parts
}

// join undoes split. It keeps the order within each service.
func join(head record, parts map[string]record) schedule {
	whole := head.content
	if head.layout != byService {
		return whole
	}
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		part := parts[name].content
		for _, l := range lists {
			l.join(&whole, &part)
		}
	}
	return whole
}

// chooseLayout is byService unless a member, up or down, runs an earlier release.
func chooseLayout(v scheduler.View, present int) int {
	layout := byService
	for _, m := range v.Members {
		report, reported := v.Reports[m.ID]
		switch {
		case !reported:
			layout = max(present, oneRecord)
		case report.Layout < byService:
			return oneRecord
		}
	}
	return layout
}

// fitting is the wanted layout, if the schedule can be written in it.
func fitting(whole schedule, wanted int) int {
	if wanted == oneRecord && len(encode(whole)) <= largestRecord {
		return oneRecord
	}
	return byService
}

func encode[T schedule | scheduler.Report](value T) []byte {
	data, _ := json.Marshal(value) // plain data
	return data
}

// A record is a schedule, or a part of one, as it is stored.
type record struct {
	layout  int
	content schedule
}

// wrapped is a record of the layout byService. An earlier release finds no serial in it,
// and so goes on reporting, by which the others learn that it needs oneRecord.
type wrapped struct {
	Format int             `json:"format"`
	Plain  json.RawMessage `json:"plain,omitempty"`
	Gzip   []byte          `json:"gzip,omitempty"`
}

// packers are reused: making one takes far longer than compressing a record.
var packers = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return w
}}

func (r record) MarshalJSON() ([]byte, error) {
	plain := encode(r.content)
	switch {
	case r.layout == oneRecord:
		return plain, nil
	case len(plain) < packFrom:
		return json.Marshal(wrapped{Format: r.layout, Plain: plain})
	}
	var packed bytes.Buffer
	w := packers.Get().(*gzip.Writer)
	defer packers.Put(w)
	w.Reset(&packed)
	_, err := w.Write(plain)
	if err = errors.Join(err, w.Close()); err != nil {
		return nil, err
	}
	return json.Marshal(wrapped{Format: r.layout, Gzip: packed.Bytes()})
}

func (r *record) UnmarshalJSON(data []byte) error {
	var w wrapped
	err := json.Unmarshal(data, &w)
	*r = record{layout: w.Format}
	switch {
	case w.Format > byService:
		r.content.Format = w.Format // which the scheduler leaves alone
		return nil
	case err != nil:
		return err
	case w.Format < byService:
		return json.Unmarshal(data, &r.content)
	case w.Gzip == nil:
		return json.Unmarshal(w.Plain, &r.content)
	}
	plain, err := gzip.NewReader(bytes.NewReader(w.Gzip))
	if err != nil {
		return err
	}
	return json.NewDecoder(plain).Decode(&r.content)
}
