package agent

import (
	"context"
	"slices"
	"time"

	"drover/internal/notice"
	"drover/internal/store/member"
	"drover/internal/store/voters"
	"drover/internal/store/wire"
	"drover/internal/wakeup"
)

const (
	zoneLabel   = "zone"
	stepTimeout = 5 * time.Second
	// settleFor lets a new leader hear from everyone before it judges them.
	settleFor = 500 * time.Millisecond
)

// lead moves the membership towards the voter plan while this node leads.
func (a *Agent) lead(ctx context.Context) {
	var since time.Time
	var down map[uint64]time.Time
	a.changed.repeat(ctx, time.Second, func() {
		etcd := a.etcd.Load()
		if etcd == nil || !etcd.Leads() {
			since, down = time.Time{}, nil
			return
		}
		if since.IsZero() {
			since = time.Now()
			time.AfterFunc(settleFor, a.changed.notify)
		}
		v, shared := a.view(), a.shared.Load()
		if time.Since(since) < settleFor || !v.own.Leads || shared.cluster != v.own.Cluster {
			return
		}
		var members []voters.Member
		members, down = a.members(v, shared, down)
		step := voters.Next(members, a.spares(v, shared), a.inputs.Load().Settings.ReplaceAfter)
		if step.Action == voters.Rest {
			return
		}
		if err := a.take(ctx, etcd, v, step); err != nil {
			a.log.Debug("cannot change the store's members yet", "node", step.Member.Name, "error", err)
			wakeup.Sleep(ctx, 200*time.Millisecond)
		}
		a.changed.notify()
	})
}

// members describes the entries to the plan. down is since when each has been so.
func (a *Agent) members(v view, shared *shared, wasDown map[uint64]time.Time) (members []voters.Member, down map[uint64]time.Time) {
	inputs, down := a.inputs.Load(), map[uint64]time.Time{}
	for _, entry := range v.entries {
		node := a.node(entry.Instance.Node())
		m := voters.Member{
			ID: entry.ID, Node: node.ID, Name: node.Name, Zone: node.Labels[zoneLabel],
			Learner: entry.Learner, Leader: entry.Instance == v.own.Instance, Started: entry.Name != "",
			Eligible: inputs.Settings.Admits(node.Labels), Healthy: slices.Contains(v.own.Healthy, entry.Instance),
		}
		if !node.Addr.IsValid() { // unknown to the keeper, and so are its labels
			m.Eligible = true
			if m.Started {
				m.Name = entry.Name
			}
		}
		if c, answers := v.profile(entry.Instance); answers {
			m.Answers, m.Drained = c.Faults[notice.StoreUnable] == "", c.Drained
		}
		if !m.Healthy {
			if down[m.ID] = wasDown[m.ID]; down[m.ID].IsZero() {
				down[m.ID] = time.Now()
			}
			m.DownFor = time.Since(down[m.ID])
		}
		switch {
		case shared.forgotten(node.ID):
			m.Gone = "it was forgotten"
		case v.hasLostData(entry):
			m.Gone = "it has lost its data"
		case !m.Healthy && !node.Up && slices.ContainsFunc(v.profiles, func(c profile) bool { return c.ID != node.ID && c.Name == m.Name }):
			m.Gone = "a blank node has taken its name"
		}
		members = append(members, m)
	}
	return members, down
}

func (a *Agent) spares(v view, shared *shared) (spares []voters.Spare) {
	settings := a.inputs.Load().Settings
	for _, c := range v.profiles {
		node := a.node(c.ID)
		isMember := slices.ContainsFunc(v.entries, func(e member.Entry) bool { return e.Instance == c.Instance })
		if !isMember && c.Instance != "" && !c.HasData && c.Faults[notice.StoreUnable] == "" && settings.Admits(node.Labels) && !shared.forgotten(c.ID) {
			spares = append(spares, voters.Spare{Node: node.ID, Name: node.Name, Zone: node.Labels[zoneLabel]})
		}
	}
	return spares
}

func (a *Agent) take(ctx context.Context, etcd *member.Member, v view, step voters.Step) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	m := step.Member
	switch step.Action {
	case voters.AddLearner:
		instance := v.profiles[slices.IndexFunc(v.profiles, func(c profile) bool { return c.ID == m.Node })].Instance
		if err = etcd.AddLearner(ctx, instance); err == nil {
			a.event(notice.StoreLearner, m.Name, "%s joins the store as a learner", m.Name)
		}
	case voters.Promote:
		if err = etcd.Promote(ctx, m.ID); err == nil {
			a.event(notice.StoreVoter, m.Name, "%s has caught up and now votes in the store", m.Name)
		}
	case voters.Remove:
		if err = etcd.Remove(ctx, m.ID); err == nil {
			a.event(notice.StoreRemoved, m.Name, "%s leaves the store: %s", m.Name, step.Reason)
		}
	case voters.HandOver:
		a.pauseVoters(ctx)
		if err = etcd.HandOver(ctx, m.ID); err == nil {
			a.event(notice.StoreLeader, m.Name, "%s leads the store, because %s must leave it: %s", m.Name, v.own.Name, step.Reason)
		}
	}
	return err
}

// forget takes a node out of the store for good, and returns when it is out.
func (a *Agent) forget(ctx context.Context, id string) (wire.Goal, error) {
	if err := a.needQuorum(ctx); err != nil {
		return wire.Goal{}, err
	}
	isNode := func(e member.Entry) bool { return e.Instance.Node() == id }
	v, name := a.view(), a.node(id).Name
	heir := func(c profile) bool { return c.ID != id && c.Eligible && !a.shared.Load().forgotten(c.ID) }
	if slices.ContainsFunc(v.entries, isNode) && !slices.ContainsFunc(v.profiles, heir) {
		return wire.Goal{}, errorf("%s holds the store, and no other node that is up may take it over", name)
	}
	goal, err := a.put(ctx, wire.Record{Key: wire.ForgottenPrefix + id, Value: []byte("true")})
	if err == nil && !a.changed.within(ctx, 30*time.Second, func() bool {
		v := a.view()
		return v.quorum() && !slices.ContainsFunc(v.entries, isNode)
	}) {
		err = errorf("%s is forgotten, but stays in the store until the others have a quorum without it", name)
	}
	return goal, err
}
