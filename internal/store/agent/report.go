package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/notice"
	"drover/internal/phrase"
	"drover/internal/store/member"
	"drover/internal/store/wire"
)

const (
	maxSkew = 2 * time.Second
	// reportEvery tells the keeper that this process is not frozen.
	reportEvery = 1500 * time.Millisecond
)

// report keeps the keeper informed and the requests routed.
func (a *Agent) report(ctx context.Context) {
	router := router{Agent: a}
	var last wire.Report
	var sent time.Time
	a.changed.repeat(ctx, time.Second, func() {
		v := a.view()
		router.route(v)
		s := survey{view: v, inputs: a.inputs.Load(), waiting: a.waiting.get(), shared: a.shared.Load(), skews: map[string]time.Duration{}}
		for _, peer := range a.peers.answering() {
			s.skews[peer.profile.Name] = peer.skew
		}
		report, usage := s.report(), a.usage.get()
		report.Space = api.StoreSpace{Size: usage.Size, Quota: usage.Quota}
		if time.Since(sent) > reportEvery || !reflect.DeepEqual(report, last) {
			last, sent = report, time.Now()
			a.out <- wire.Message{Report: &report}
		}
		if a.routed.get() != router.cluster {
			a.routed.set(router.cluster)
			a.changed.notify()
		}
	})
}

// survey is all that a report is made from.
type survey struct {
	view
	inputs   *wire.Inputs
	waiting  string
	shared   *shared
	skews    map[string]time.Duration // by node name
	warnings notice.Warnings
}

func (s *survey) report() wire.Report {
	all, _ := s.voters()
	r := wire.Report{Roles: map[string]api.StoreRole{}, Leads: s.own.Leads}
	r.Store.ID, r.Store.Generation, r.Store.Voters = s.own.Cluster.ID, s.own.Cluster.Generation, all
	for _, c := range s.profiles {
		r.InTouch = append(r.InTouch, c.ID)
	}
	slices.Sort(r.InTouch)
	for _, entry := range s.entries {
		c, answers := s.profile(entry.Instance)
		if entry.Learner {
			r.Roles[entry.Instance.Node()] = api.StoreLearner
			continue
		}
		r.Roles[entry.Instance.Node()] = api.StoreVoter
		up := answers && c.Entries != nil
		if s.leader != nil {
			up = slices.Contains(s.leader.Healthy, entry.Instance)
		}
		r.Voters = append(r.Voters, wire.Voter{ID: entry.Instance.Node(), Name: cmp.Or(entry.Name, entry.Instance.Node()), Up: up})
	}
	switch {
	case s.own.Cluster.Blank():
		r.Store.Summary = "not founded yet"
		s.warnings.Add(notice.StoreUnfounded, "there is no store yet: %s. If it never comes, run `drover store found` on one node", cmp.Or(s.waiting, "listening for one"))
	case !s.quorum():
		r.Store.Summary = "no quorum: changes are frozen, and traffic is served as before"
		s.warnings.Add(notice.StoreNoQuorum, "the store has no quorum, so changes are frozen%s. `drover apply --local` changes one node; "+
			"if the missing voters are gone for good, run `drover store recover` on a survivor", listed("; missing: ", missing(r.Voters)))
	default:
		r.Store.Quorum, r.Store.Leader = true, s.leader.Name
		s.warnings = append(s.warnings, tally(&r)...)
		if all == 1 && len(s.entries) == 2 && s.eligible() == 2 {
			s.warnings.Add(notice.StoreTwoNodes, "two nodes cannot outvote each other: if %s fails, traffic fails over but changes freeze, and all that is exclusive stops. "+
				"A drain moves the vote for a planned reboot. A third node fixes the rest; name it under `witness`, and it only votes", s.leader.Name)
		}
		if s.eligible() == 0 {
			s.warnings.Add(notice.StoreWhere, "store.where selects no node, so the store stays where it is")
		}
		if s.full() {
			s.warnings.Add(notice.StoreFull, "the store has reached its quota, so outside clients can only read and delete; "+
				"delete their keys, or apply a larger store.quota")
		}
	}
	s.warnOfNodes()
	s.warnOfDisputes()
	s.warnOfSecrets()
	r.Warnings = s.warnings
	return r
}

func (s *survey) eligible() (n int) {
	for _, node := range s.inputs.Nodes {
		if s.inputs.Settings.Admits(node.Labels) && !s.shared.forgotten(node.ID) {
			n++
		}
	}
	return n
}

func (s *survey) warnOfNodes() {
	for _, c := range s.profiles {
		for _, w := range c.Faults.Warnings() {
			if w.Code == notice.StoreUnable {
				w.Message = "cannot run the store: " + w.Message
			}
			s.warnings = append(s.warnings, w.On(c.Name))
		}
		if s.shared.forgotten(c.ID) {
			s.warnings = append(s.warnings, notice.ForgottenNodeRuns.Warn("was forgotten but still runs: stop it, and move its data folder aside before it joins again").On(c.Name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.skews)) {
		if skew := s.skews[name]; skew > maxSkew {
			s.warnings = append(s.warnings, notice.ClockSkew.Warn("its clock is %s ahead of that of %s", skew.Round(time.Second), s.own.Name).On(name))
		} else if skew < -maxSkew {
			s.warnings = append(s.warnings, notice.ClockSkew.Warn("its clock is %s behind that of %s", -skew.Round(time.Second), s.own.Name).On(name))
		}
	}
}

// warnOfDisputes tells of different histories while they last.
func (s *survey) warnOfDisputes() {
	for _, instance := range s.verdict().Outvoted {
		c, _ := s.profile(member.Instance(instance))
		s.warnings = append(s.warnings, notice.StoreDiverged.Warn("its data differs from the store's, and is not served. Once most voters answer, it is kept aside and the node takes a new copy").On(c.Name))
	}
	for _, c := range s.strangers {
		s.warnings = append(s.warnings, notice.StoreSplit.Warn("has another store (%s, generation %d) than the node asked (%s, generation %d). %s",
			c.Cluster.ID, c.Cluster.Generation, s.own.Cluster.ID, s.own.Cluster.Generation, s.splitAdvice()).On(c.Name))
	}
}

func (s *survey) splitAdvice() string {
	if slices.ContainsFunc(slices.Concat(s.profiles, s.strangers), func(c profile) bool { return !c.Compares }) {
		return "They become one once all nodes are upgraded"
	}
	if best := s.bestStore(); !best.quorum() {
		return fmt.Sprintf("They become one once the store of %s has a quorum: bring its voters back, or run `drover store recover` there", best.own.Name)
	}
	return "They are about to become one, and what that loses is kept aside"
}

// warnOfSecrets says how far a rotation has come, and who holds it up.
func (s *survey) warnOfSecrets() {
	var keys []string
	for _, c := range s.profiles {
		keys = append(keys, c.Keys...)
	}
	slices.Sort(keys)
	if keys = slices.Compact(keys); len(keys) < 2 {
		return
	}
	groups := map[string][]string{}
	for _, node := range s.inputs.Nodes {
		has := "unknown"
		if i := slices.IndexFunc(s.profiles, func(c profile) bool { return c.ID == node.ID }); i >= 0 {
			has = "uses " + s.profiles[i].Keys[0] + listed(" and accepts ", s.profiles[i].Keys[1:])
		}
		groups[has] = append(groups[has], node.Name)
	}
	parts := phrase.Each(slices.Sorted(maps.Keys(groups)), func(has string) string { return strings.Join(groups[has], ", ") + ": " + has })
	advice := "all nodes agree, so take the next step"
	if len(groups) > 1 {
		advice = "take no further step until all nodes agree"
	}
	s.warnings.Add(notice.SecretRotation, "the secret is being rotated (%s); %s", strings.Join(parts, "; "), advice)
}

// listed returns the lead-in and the names, or nothing without names.
func listed(leadIn string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	return leadIn + strings.Join(names, ", ")
}
