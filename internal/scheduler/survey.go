package scheduler

import (
	"fmt"
	"slices"
)

// Survey is the data folders that a node has. Both maps have sorted indexes by service.
type Survey struct {
	Full     map[string][]int `json:"full,omitempty"`     // they hold something
	Arriving map[string][]int `json:"arriving,omitempty"` // those of them that are still being copied in
}

// A folder names a replica's data, wherever that is.
type folder struct {
	service string
	index   int
}

func (f folder) key() Key        { return Key{Service: f.service, Index: f.index} }
func (f folder) replica() string { return f.key().replica() }
func (f folder) on(h Host) Home  { return Home{Service: f.service, Index: f.index, Host: h} }

func (k Key) folder() folder  { return folder{k.Service, k.Index} }
func (h Home) folder() folder { return folder{h.Service, h.Index} }

func (f folder) among(indexes map[string][]int) bool {
	_, found := slices.BinarySearch(indexes[f.service], f.index)
	return found
}

// has reports whether a node last said that it has the data.
func (v View) has(node string, f folder) bool {
	survey := v.Reports[node].Data
	return survey != nil && f.among(survey.Full)
}

// lacks reports whether a node has said, in this era, that it does not have the
// data. A node of an earlier release says neither.
func (v View) lacks(node string, f folder) bool {
	report := v.Reports[node]
	return report.Data != nil && report.Era == v.Era && !f.among(report.Data.Full)
}

// holders lists the members that have each replica's data, but for the abandoned copies.
func (v View) holders(abandoned []Home) map[folder][]Host {
	all := map[folder][]Host{}
	for _, m := range v.Members {
		survey := v.Reports[m.ID].Data
		if survey == nil {
			continue
		}
		for service, indexes := range survey.Full {
			for _, index := range indexes {
				f := folder{service, index}
				all[f] = append(all[f], m.Host)
			}
		}
	}
	for _, a := range abandoned {
		all[a.folder()] = slices.DeleteFunc(all[a.folder()], func(h Host) bool { return h.ID == a.ID })
	}
	return all
}

// Withheld says why this node must not run replicas with data, whatever the
// schedule says: that may be older than what has become of their folders.
// runs tells which of them have a process.
func (v View) Withheld(keys []Key, runs func(Key) bool) map[Key]string {
	own, reasons := v.Reports[v.Self].Data, map[Key]string{}
	if own == nil || len(keys) == 0 {
		return reasons
	}
	holders, filled := v.holders(v.Schedule.Abandoned), map[folder]bool{}
	for _, home := range v.Schedule.Homes {
		filled[home.folder()] = home.Filled && home.ID == v.Self
	}
	for _, key := range keys {
		switch f := key.folder(); {
		case f.among(own.Arriving):
			reasons[key] = "its data is still being copied in"
		case f.among(own.Full):
		case len(holders[f]) > 0:
			reasons[key] = fmt.Sprintf("its folder here is empty, and %s has its data", holders[f][0].Name)
		case filled[f] && !runs(key):
			reasons[key] = fmt.Sprintf("its data is gone from this node; mount or restore it, or start empty with `drover abandon %s`", f.replica())
		}
	}
	return reasons
}
