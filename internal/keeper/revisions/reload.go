package revisions

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/store/revision"
	"drover/internal/store/wire"
)

// storeStartsWithin is how long a node that starts with edited files waits for a
// quorum, before it runs them alone.
const storeStartsWithin = 5 * time.Second

// Start is Reload for a node that has just started on what it ran last.
func (r *Revisions) Start(ctx context.Context) {
	if !r.Origin().hasNews() {
		return
	}
	waiting, cancel := context.WithTimeout(ctx, storeStartsWithin)
	defer cancel()
	for waiting.Err() == nil && !r.opts.Store.Report().Store.Quorum {
		time.Sleep(50 * time.Millisecond)
	}
	r.reload(ctx, "start")
}

// Reload reads the secrets and the node's files again, and gives the cluster their edits.
func (r *Revisions) Reload(ctx context.Context) { r.reload(ctx, "reload") }

func (r *Revisions) reload(ctx context.Context, note string) {
	r.changing.Lock()
	made, err := r.reread(ctx, note)
	r.changing.Unlock()
	if err == nil && made.changed {
		_, err = r.confirm(ctx, made)
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		r.opts.Event(notice.ConfigRefused.Kind(), "", "the config was not reloaded: "+err.Error())
	}
	r.update(func() { r.origin.refusal = err })
}

// reread is reload up to the wait for other nodes. The caller holds changing.
func (r *Revisions) reread(ctx context.Context, note string) (published, error) {
	if err := r.rekey(ctx); err != nil {
		return published{}, fmt.Errorf("%w: %w", errSecret, err)
	}
	o := r.Origin()
	if o.Bundle.Bare {
		return published{}, r.complete(ctx)
	}
	if _, readable := o.own.Read([]string{config.MainFile})[config.MainFile]; !readable {
		_, _, err := config.LoadBare(o.own.Main) // which says why
		return published{}, err
	}
	made, edited, err := r.contribute(ctx, intent{note: note}, func(string) bool { return true })
	switch {
	case err != nil:
	case edited:
		r.opts.Event(notice.ConfigApplied, "", "reloaded "+o.own.Main)
	default:
		r.opts.Log.Info("the config is unchanged: this node's files have no edit to a current file")
	}
	return made, err
}

// complete runs the files that a blank node lacked some of.
func (r *Revisions) complete(ctx context.Context) error {
	o := r.Origin()
	_, bundle, err := config.Load(o.own.Main, "")
	if err != nil {
		return err
	}
	o.memory.Seen = nil
	next, err := o.running(bundle)
	if err != nil {
		return err
	}
	return r.become(ctx, next)
}

// contribute gives the cluster the edits to those of the node's files that count. Without
// a quorum, the node runs them alone for now. The caller holds changing.
func (r *Revisions) contribute(ctx context.Context, how intent, counts func(name string) bool) (made published, edited bool, err error) {
	var seen revision.Seen
	build := func(_ Head, before config.Bundle) (d draft, err error) {
		if before.Main == nil {
			return d, errUnreadable
		}
		o, like := r.Origin(), config.Files{}
		for name := range before.Unpack() {
			if counts(name) {
				like[name] = nil
			}
		}
		d, seen, err = o.edited(o.own.read(like), before)
		if edited = d.cfg != nil; edited {
			for _, warning := range d.cfg.Warnings {
				r.opts.Log.Warn(warning.Error())
			}
		}
		return d, err
	}
	err = wire.ErrNoQuorum
	if r.opts.Store.Report().Store.Quorum {
		made, err = r.publish(ctx, how, build)
	}
	if errors.Is(err, wire.ErrNoQuorum) || errors.Is(err, wire.ErrUndecided) || errors.Is(err, errUnreadable) {
		if _, err = r.runAlone(ctx, how, true, build); err == nil && edited {
			r.opts.Event(notice.ConfigLocal.Kind(), "", "the edit changes this node alone, until the store has a quorum")
		}
	}
	if err == nil {
		r.sighted(seen)
	}
	return made, edited, err
}

var (
	errSecret     = errors.New("secret_file")
	errUnreadable = errors.New("the current revision is under another secret")
)

// sighted remembers the node's files as read, and reports the edits that did not count.
func (r *Revisions) sighted(seen revision.Seen) {
	o := r.Origin()
	ignored := slices.DeleteFunc(seen.Unapplied(), func(name string) bool { return seen[name].Digest == o.memory.Seen[name].Digest })
	if len(ignored) > 0 {
		r.opts.Event(notice.ConfigDrift.Kind(), "", o.describeUnapplied(ignored))
	}
	r.see(seen)
}

// see replaces what the node has seen of its files, and looks again. The caller holds changing.
func (r *Revisions) see(seen revision.Seen) {
	o := r.Origin()
	o.memory.Seen = seen
	o = o.looking()
	r.remember(func(next *Origin) { next.memory.Seen, next.state.Seen = o.memory.Seen, o.state.Seen })
}

// Look takes note at once of own files that have been brought up to date.
func (r *Revisions) Look() {
	r.changing.Lock()
	defer r.changing.Unlock()
	r.see(r.Origin().memory.Seen)
}

func (o Origin) describeUnapplied(names []string) string {
	return fmt.Sprintf("the edit to %s is not applied, since that copy lacked changes that the cluster has; "+
		"run `drover config --write %s`, which keeps the edited copy, and make the edit again",
		o.own.describe(names), config.ShellWord(o.own.Base))
}
