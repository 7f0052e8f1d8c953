package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/escape"
	"drover/internal/phrase"
)

const (
	drainPoll = 300 * time.Millisecond
	// lastingAfter is how long a reason to give up must hold. A node may seem down
	// for a moment, and the news of a `resume` may be on its way.
	lastingAfter = 3 * time.Second
)

// A spell is a time for which a condition has held at every look.
type spell struct{ since time.Time }

func (s *spell) lasts(holds bool, d time.Duration) bool {
	if !holds {
		s.since = time.Time{}
		return false
	}
	if s.since.IsZero() {
		s.since = time.Now()
	}
	return time.Since(s.since) >= d
}

func newDrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain NODE",
		Short: "Move everything off a node, until it is resumed",
		Long: `Move a node's addresses and replicas to other nodes, keeping their connections.
Replicas with data stop in place. If a service cannot spare its replica, wait
for others that are starting, or else refuse and leave the node as it was.
The node stays drained, also across a restart, until "drover resume". It still
takes an address that no other node can serve. A run of a job goes on to its
end, and the command waits for it.

A Kubernetes node, also one that is only a worker, is cordoned, and its pods are
evicted as their disruption budgets allow, before any replica stops. A node that
has the store's only vote hands that over.`,
		Args: cobra.ExactArgs(1),
	}
	wait := cmd.Flags().Bool("wait", false, "also wait until its connections have ended")
	force := cmd.Flags().Bool("force", false, "stop its replicas and delete its pods, even if that takes a service down or loses a pod")
	emptyDirs := cmd.Flags().Bool("delete-emptydir-data", false, "also evict pods that lose an emptyDir by it")
	keepPods := cmd.Flags().Bool("keep-pods", false, "leave a Kubernetes that drover does not run alone")
	timeout := cmd.Flags().Duration("timeout", time.Minute, "how long to wait until the services can spare its replicas, and then for each pod, the store's vote and the runs of jobs")
	return action(cmd, func(args []string) (string, error) {
		before, err := clientOf(cmd).Status(cmd.Context())
		if err != nil {
			return "", err
		}
		request := api.DrainRequest{Node: args[0], Force: *force, DeleteEmptyDirs: *emptyDirs, KeepPods: *keepPods}
		result, err := beginDrain(cmd, request, nameOf(before, args[0]), *timeout)
		if err != nil {
			return "", err
		}
		for _, move := range result.Moves {
			say(cmd.OutOrStdout(), "%s", describeMove(move))
		}
		for _, name := range result.Kept {
			say(cmd.ErrOrStderr(), "%s stays on %s, as no other node can serve it", name, result.Node)
		}
		sayNote(cmd, result)
		if result.KubernetesNode != "" {
			err = awaitPods(cmd, result, *timeout)
		}
		if err != nil || result.Worker {
			return result.Node + " is drained", err
		}
		obstacles, err := awaitEviction(cmd, result.Node, *force)
		if err == nil && len(obstacles) == 0 && !*force {
			obstacles, err = awaitSuccessors(cmd, before.ServicesOn(result.Node))
		}
		if len(obstacles) > 0 {
			return "", undoDrain(cmd, before, result.Node, obstacles)
		}
		if err == nil && result.Vote {
			err = awaitVote(cmd, result.Node, *timeout)
		}
		if err == nil {
			err = awaitRuns(cmd, result.Node, *force, *timeout)
		}
		if err == nil && *wait {
			err = awaitDrained(cmd.Context(), clientOf(cmd), result.Node)
		}
		return result.Node + " is drained", err
	})
}

func sayNote(cmd *cobra.Command, result api.DrainResult) {
	if result.Note != "" {
		say(cmd.ErrOrStderr(), "%s", result.Note)
	}
}

// nameOf is the name of a node that may be given by its address.
func nameOf(status api.Status, given string) string {
	for _, n := range status.Nodes {
		if n.Address.String() == given {
			return n.Name
		}
	}
	return given
}

func lasting(obstacles []api.Obstacle) bool {
	return slices.ContainsFunc(obstacles, func(o api.Obstacle) bool { return !o.Passing })
}

// beginDrain asks for the drain until it is no longer refused, or waiting has no use.
func beginDrain(cmd *cobra.Command, request api.DrainRequest, node string, timeout time.Duration) (api.DrainResult, error) {
	var hopeless, unexplained spell
	for deadline := time.Now().Add(timeout); ; time.Sleep(drainPoll) {
		result, refusal := ask(cmd, api.PostDrain, request)
		if refusal == nil || request.Force || !time.Now().Before(deadline) {
			return result, refusal
		}
		outlook, err := ask(cmd, api.PostWhatIf, api.WhatIfRequest{Lose: node})
		// The obstacle may have gone between the two calls, so one more try is due.
		if err != nil || unexplained.lasts(len(outlook.Drain) == 0, drainPoll) || hopeless.lasts(lasting(outlook.Drain), lastingAfter) {
			return result, refusal
		}
		reportProgress(cmd.Context(), "waiting, as %s", api.SayObstacles(outlook.Drain))
	}
}

// awaitEviction waits until a drained node's replicas have left. It returns what keeps
// some of them for good, which comes up when another node is drained or fails meanwhile.
func awaitEviction(cmd *cobra.Command, node string, forced bool) ([]api.Obstacle, error) {
	for stuck := new(spell); ; time.Sleep(drainPoll) {
		status, err := clientOf(cmd).Status(cmd.Context())
		left := status.ServicesOn(node)
		if err != nil || len(left) == 0 {
			return nil, err
		}
		names := strings.Join(phrase.Each(left, func(s api.Service) string { return s.Name }), ", ")
		reportProgress(cmd.Context(), "waiting for %s to leave %s", names, node)
		if !forced {
			outlook, err := ask(cmd, api.PostWhatIf, api.WhatIfRequest{Lose: node})
			if err != nil {
				return nil, err
			}
			if lasting(outlook.Drain) {
				if stuck.lasts(true, lastingAfter) {
					return outlook.Drain, nil
				}
				continue
			}
		}
		if stuck.lasts(!slices.ContainsFunc(left, inMotion), lastingAfter) {
			return nil, leftBehind(cmd, node, left, forced)
		}
	}
}

// awaitSuccessors waits until each service that was ready before a drain is so again.
// An exclusive replica stops before it is known that its successor works.
func awaitSuccessors(cmd *cobra.Command, before []api.Service) (obstacles []api.Obstacle, err error) {
	for stuck := new(spell); ; time.Sleep(drainPoll) {
		status, err := clientOf(cmd).Status(cmd.Context())
		down := slices.DeleteFunc(status.Services, func(s api.Service) bool {
			wasReady := func(b api.Service) bool { return b.Name == s.Name && b.Ready > 0 }
			return s.Ready > 0 || s.Wanted == 0 || !slices.ContainsFunc(before, wasReady)
		})
		if err != nil || len(down) == 0 {
			return nil, err
		}
		if stuck.lasts(!slices.ContainsFunc(down, inMotion), lastingAfter) {
			for _, s := range down {
				reason := fmt.Sprintf("%s is not ready on any other node (%s)", s.Name, strings.Join(serviceNotes(s), "; "))
				obstacles = append(obstacles, api.Obstacle{Service: s.Name, Reason: reason})
			}
			return obstacles, nil
		}
		reportProgress(cmd.Context(), "waiting for %s to be ready again", down[0].Name)
	}
}

// inMotion reports whether a service's replicas may yet change with no help.
func inMotion(s api.Service) bool {
	return s.State == api.ServiceChanging || s.State != api.ServiceFrozen && slices.ContainsFunc(s.Replicas, func(r api.Replica) bool {
		return r.State == "draining" || r.State == "stopping" || r.State != "ready" && r.State != "waiting" && r.Failure == ""
	})
}

// leftBehind tells of the services that stay on a drained node.
func leftBehind(cmd *cobra.Command, node string, services []api.Service, forced bool) error {
	for _, s := range services {
		say(cmd.ErrOrStderr(), "%s still runs on %s", s.Name, node)
		writeNotes(cmd.ErrOrStderr(), serviceNotes(s))
	}
	if forced {
		return nil
	}
	return fmt.Errorf("%s has replicas that do not leave it; `drover resume %[1]s` ends the drain", escape.Printable(node))
}

func undoDrain(cmd *cobra.Command, before api.Status, node string, obstacles []api.Obstacle) error {
	refusal := api.RefuseDrain(node, obstacles)
	if nodeIs(before, node, api.NodeDrained) || nodeIs(before, node, api.NodeDraining) {
		return refusal
	}
	if _, err := ask(cmd, api.PostDrain, api.DrainRequest{Node: node, Resume: true}); err != nil {
		return errors.Join(refusal, fmt.Errorf("it stays drained: %w", err))
	}
	return refusal
}

func nodeIs(status api.Status, node string, state api.NodeState) bool {
	return slices.ContainsFunc(status.Nodes, func(n api.Node) bool { return n.Name == node && n.State == state })
}

func awaitDrained(ctx context.Context, client *api.Client, node string) error {
	// A node that does not answer for its status shows as plain "up".
	const patience = 10 * time.Second
	for heard := time.Now(); time.Since(heard) < patience; time.Sleep(200 * time.Millisecond) {
		status, err := client.Status(ctx)
		if err != nil {
			return err
		}
		connections, serves := connectionsLeft(status, node)
		draining := nodeIs(status, node, api.NodeDraining)
		if nodeIs(status, node, api.NodeDrained) || draining && !serves && len(status.ServicesOn(node)) > 0 {
			return nil
		} else if draining {
			heard = time.Now()
			reportProgress(ctx, "waiting for %s on %s to end", phrase.Count(connections, "connection"), node)
		}
	}
	return fmt.Errorf("%s no longer says that it is draining; see `drover status`", escape.Printable(node))
}

func connectionsLeft(status api.Status, node string) (count int, serves bool) {
	for _, a := range status.Addresses {
		for _, d := range a.Draining {
			if d.Node == node {
				count, serves = count+d.Connections, true
			}
		}
	}
	return count, serves
}

func newResumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume NODE",
		Short: "Let a drained node take part again",
		Long: `Let a drained node take part again, and wait until its replicas are ready. If one
will not be, fail with the reason; the node takes part all the same. It is
uncordoned in Kubernetes, unless it was cordoned before its drain.`,
		Args: cobra.ExactArgs(1),
	}
	detach := cmd.Flags().Bool("no-wait", false, "do not wait for the replicas")
	return action(cmd, func(args []string) (string, error) {
		result, err := ask(cmd, api.PostDrain, api.DrainRequest{Node: args[0], Resume: true})
		sayNote(cmd, result)
		if err == nil && !*detach && !result.Worker {
			err = awaitReturn(cmd, result.Node)
		}
		return result.Node + " takes part again", err
	})
}

// awaitReturn waits until a resumed node's replicas are ready.
func awaitReturn(cmd *cobra.Command, node string) error {
	for hopeless := new(spell); ; time.Sleep(drainPoll) {
		status, err := clientOf(cmd).Status(cmd.Context())
		if err != nil {
			return err
		}
		var awaited, failures []string
		for _, s := range status.Services {
			pending, failure := returning(s, node)
			if pending || failure != "" {
				awaited = append(awaited, s.Name)
			}
			if failure != "" {
				failures = append(failures, failure)
			}
		}
		if len(awaited) == 0 {
			return nil
		}
		if hopeless.lasts(len(failures) > 0, lastingAfter) {
			return fmt.Errorf("%s takes part again, but %s", escape.Printable(node), escape.Printable(strings.Join(failures, "; ")))
		}
		reportProgress(cmd.Context(), "waiting for %s to be ready on %s", strings.Join(awaited, ", "), node)
	}
}

// returning says whether a service has yet to be ready on a resumed node, or why it will not be.
func returning(s api.Service, node string) (pending bool, failure string) {
	unable := slices.IndexFunc(s.Unable, func(u api.Unfit) bool { return u.Node == node })
	rolling := false
	for _, r := range s.Replicas {
		name, here := fmt.Sprintf("%s-%d", s.Name, r.Index), r.Node == node
		tied := here || len(r.Refusals) == 1 && r.Refusals[0].Node == node
		rolling = rolling || r.Version != "" && r.Version != s.Version
		switch {
		case r.State == "ready", s.State == api.ServiceHalted && s.Ready >= s.Wanted:
		case s.State == api.ServiceFrozen && (here || r.State == "waiting"):
			failure = name + " cannot start: " + s.Reason
		case r.State == "waiting" && len(r.Refusals) > 0 && s.State != api.ServiceChanging:
			if tied {
				failure = name + " waits: " + r.Reason
			} else if unable >= 0 && s.Ready > 0 { // one that runs nowhere is not this node's concern
				failure = name + " waits: " + s.Unable[unable].Reason
			}
		case here && r.State == "unknown":
			failure = name + " is not heard of: " + r.Reason
		case here && r.Failure != "":
			failure = name + " is not ready: " + r.Failure
		case here:
			pending = true
		}
	}
	// The node's share may not have been given to it yet. A rollout is not its concern.
	return pending || s.State == api.ServiceChanging && (!rolling || s.Ready < s.Wanted), failure
}
