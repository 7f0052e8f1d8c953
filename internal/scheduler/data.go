package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"drover/internal/api"
	"drover/internal/notice"
	"drover/internal/phrase"
)

// ErrNoData is, for errors.Is, the refusal of a node that has not reported a replica's data.
var ErrNoData = errors.New("has no data for")

// ListData says where the data of each replica lies, also of services that have left the config.
func (v View) ListData() []api.DataFolder {
	places, homes := v.holders(nil), map[folder]string{}
	for _, home := range v.Schedule.Homes {
		f := home.folder()
		homes[f] = home.ID
		if !slices.ContainsFunc(places[f], func(h Host) bool { return h.ID == home.ID }) {
			places[f] = append(places[f], home.Host)
		}
	}
	list := []api.DataFolder{}
	for _, f := range sortedFolders(places) {
		for _, host := range places[f] {
			list = append(list, v.describeFolder(f.on(host), homes[f]))
		}
	}
	return list
}

func (v View) describeFolder(place Home, home string) api.DataFolder {
	f, m := place.folder(), v.member(place.ID)
	d := api.DataFolder{Service: f.service, Index: f.index, Node: m.Name, Content: api.DataUnknown, Use: api.DataUnused, Down: m.ID != "" && !m.Heard}
	switch survey := v.Reports[m.ID].Data; {
	case m.ID == "":
		d.Node = "the former " + place.Name
	case survey == nil:
	case f.among(survey.Arriving):
		d.Content = api.DataArriving
	case f.among(survey.Full):
		d.Content = api.DataPresent
	default:
		d.Content = api.DataEmpty
	}
	if home == place.ID {
		d.Use = api.DataHome
	} else if slices.ContainsFunc(v.Schedule.Abandoned, func(h Home) bool { return h.folder() == f && h.ID == place.ID }) {
		d.Use = api.DataAbandoned
	}
	return d
}

// Abandon frees a replica from the node that has its data, and returns that
// node's name. The replica stops, and is placed afresh. No file is deleted.
func (s *Scheduler) Abandon(ctx context.Context, v View, name string) (node string, err error) {
	err = s.amend(ctx, v, name, func(r *round, f folder) error {
		i := r.home(f.service, f.index)
		if i < 0 {
			return fmt.Errorf("%s is tied to no node; `drover data` lists its folders, and `drover data use` chooses one", name)
		}
		home := r.next.Homes[i]
		node = home.Name
		r.events.Add(notice.DataAbandoned, f.service, "%s gives up its data on %s, on an operator's word", name, node)
		r.release(f, "its data is abandoned")
		r.next.Abandoned = append(r.next.Abandoned, f.on(home.Host))
		return nil
	})
	return node, err
}

// UseData ties a replica to its folder on a node, and abandons those on other
// nodes, which it returns. No file is deleted.
func (s *Scheduler) UseData(ctx context.Context, v View, name, node string) (left []string, err error) {
	i := slices.IndexFunc(v.Members, func(m Member) bool { return strings.EqualFold(m.Name, node) })
	if i < 0 {
		names := phrase.Each(v.Members, func(m Member) string { return m.Name })
		return nil, fmt.Errorf("no node is named %q; there are %s", node, strings.Join(names, ", "))
	}
	chosen := v.Members[i].Host
	err = s.amend(ctx, v, name, func(r *round, f folder) error {
		if v.Reports[chosen.ID].Data == nil {
			return fmt.Errorf("%s has not said which data it has; it must be up, and run this release", chosen.Name)
		} else if !v.has(chosen.ID, f) {
			return fmt.Errorf("%s %w %s: replica-data/%s/%d in its data folder is missing or empty", chosen.Name, ErrNoData, name, f.service, f.index)
		}
		others := v.holders(nil)[f]
		if i := r.home(f.service, f.index); i >= 0 && !v.has(r.next.Homes[i].ID, f) {
			others = append(others, r.next.Homes[i].Host) // it may have written since its last report
		}
		left = nil
		r.next.Abandoned = slices.DeleteFunc(r.next.Abandoned, func(h Home) bool { return h.folder() == f })
		for _, other := range others {
			if other.ID != chosen.ID && v.member(other.ID).ID != "" {
				left = append(left, other.Name)
				r.next.Abandoned = append(r.next.Abandoned, f.on(other))
			}
		}
		r.events.Add(notice.DataFound, f.service, "%s has its data on %s, on an operator's word", name, chosen.Name)
		r.settle(f.on(chosen))
		return nil
	})
	return left, err
}

// amend makes an operator's change to what the schedule says of a replica's data.
func (s *Scheduler) amend(ctx context.Context, v View, name string, change func(*round, folder) error) error {
	for range 5 {
		stored, err := s.store.Fetch(ctx)
		if err != nil {
			return err
		} else if stored.Format > Format || stored.Serial > 0 && stored.Schedule.Era != stored.Era {
			return errors.New("the schedule is of a newer drover, or has only just been restored")
		}
		v.Schedule = stored.Schedule
		known := v.ListData()
		i := slices.IndexFunc(known, func(d api.DataFolder) bool { return folder{d.Service, d.Index}.replica() == name })
		if i < 0 {
			return fmt.Errorf("the cluster %w a replica named %q; `drover data` lists what it has", ErrNoData, name)
		}
		r := &round{View: v, next: stored.Schedule}
		r.next.Assignments, r.next.Homes, r.next.Abandoned = slices.Clone(r.next.Assignments), slices.Clone(r.next.Homes), slices.Clone(r.next.Abandoned)
		if err := change(r, folder{known[i].Service, known[i].Index}); err != nil {
			return err
		}
		if s.store.Swap(ctx, r.finish(stored.Index), stored.Version) == nil {
			s.event.Record(r.events...)
			return nil
		}
	}
	return errors.New("the schedule keeps changing; try again")
}
