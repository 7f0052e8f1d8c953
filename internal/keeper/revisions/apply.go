package revisions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/escape"
	"drover/internal/notice"
	"drover/internal/phrase"
	"drover/internal/store/revision"
	"drover/internal/store/wire"
)

// Apply makes a revision of an operator's files, or runs them on this node alone.
func (r *Revisions) Apply(ctx context.Context, request api.ApplyRequest) (api.Applied, error) {
	how := intent{note: "apply", base: request.Base, force: request.Force}
	build := r.offered(request.Bundle, request.Offer)
	if request.Local {
		return r.applyAlone(ctx, how, build)
	}
	applied, err := r.revise(ctx, how, build)
	if errors.Is(err, wire.ErrNoQuorum) {
		err = fmt.Errorf("%w; `drover apply --local` changes this node at once, and the others when the quorum is back", err)
	}
	return applied, err
}

func (r *Revisions) applyAlone(ctx context.Context, how intent, build builder) (api.Applied, error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	pending := true
	if r.opts.Store.Report().Store.Quorum {
		head, err := r.readHead(ctx)
		pending = err != nil || head.Revision.Number == 0
	}
	applied, err := r.runAlone(ctx, how, pending, build)
	if applied.Changed && applied.Pending {
		r.opts.Event(notice.ConfigLocal.Kind(), "", "this node alone runs a config that was applied to it, until the store has a quorum")
	} else if applied.Changed {
		r.opts.Event(notice.ConfigLocal.Kind(), "", "this node alone runs a config that was applied to it, until the next revision")
	}
	return applied, err
}

// offered returns what drafts the config of an operator's files.
func (r *Revisions) offered(bundle config.Bundle, about api.Offer) builder {
	skew := r.opts.Now().Sub(about.SentAt)
	files := bundle.Unpack()
	return func(_ Head, before config.Bundle) (draft, error) {
		o, current := r.Origin(), before.Unpack()
		like := maps.Clone(current) // with the files that a folder of the offer lacks
		maps.DeleteFunc(like, func(name string, _ []byte) bool { return !files.Knows(name) })
		maps.Copy(like, files)
		own := o.own.read(like)
		offer := revision.Offer{Files: files, Copies: map[string]revision.Copy{}}
		for _, name := range files.Names(current) {
			at, described := about.CopyOf(name)
			if !described {
				continue
			}
			c := revision.Copy{Source: config.Provenance{Host: about.Host, Path: at.Path}, Written: at.Modified.Add(skew)}
			if own.Files.Agrees(files, name) && own.Modified[name].Equal(at.Modified) {
				c = o.memory.Seen.Copy(name, c, at.Modified)
			}
			offer.Copies[name] = c
		}
		out := revision.Outcome{Files: files}
		if !about.Revert {
			out = revision.Apply(offer, current, before.Ledger)
		}
		describe := func(name string) string {
			return escape.Printable(cmp.Or(offer.Copies[name].Source.Path, name, bundle.Name))
		}
		if len(out.Doubtful) > 0 {
			return draft{}, errDoubtful(out.Doubtful, describe)
		}
		d, err := o.draft(before, out.Files, config.Folder{Main: bundle.Name, Base: o.own.Base}.Pack, about.Retry...)
		if err != nil && len(out.Kept) > 0 {
			err = fmt.Errorf("%w\n%s", err, strings.Join(describeKept(out.Kept, before.Ledger, describe), "\n"))
		}
		if err != nil {
			return d, err
		}
		d.notes = append(describeKept(out.Kept, before.Ledger, describe), d.notes...)
		return d.takenFrom(current, func(name string) config.Provenance { return offer.Copies[name].Source }), nil
	}
}

func describeKept(names []string, ledger config.Ledger, describe func(string) string) (notes []string) {
	for _, name := range names {
		notes = append(notes, fmt.Sprintf("%s is older than what the cluster has had since revision %d, which stays; --revert goes back to it",
			describe(name), ledger.Files[name].Since.Revision))
	}
	return notes
}

func errDoubtful(names []string, describe func(string) string) error {
	return fmt.Errorf("nothing was changed: the cluster has replaced what is in %s; to go back to that, use --revert, "+
		"or else take the current files from `drover config --write DIR`", strings.Join(phrase.Each(names, describe), ", "))
}

func isInvalid(err error) bool { return errors.As(err, new(config.Errors)) }
