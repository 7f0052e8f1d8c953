package revisions

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/notice"
)

// watcher notices changes to the node's own files. It reads none while they rest.
type watcher struct {
	nextAt  time.Time
	last    map[string]fs.FileInfo // nil for a file that is missing
	changed map[string]bool        // since they were last read
}

// settled lists the files that have changed, once none has for a whole tick: a
// certificate and its key are seldom written at one instant.
func (w *watcher) settled(o Origin, now time.Time) map[string]bool {
	if now.Before(w.nextAt) {
		return nil
	}
	w.nextAt = now.Add(tick * 9 / 10)
	if w.changed == nil {
		w.changed = map[string]bool{}
	}
	infos, resting := map[string]fs.FileInfo{}, true
	for name := range o.current().Unpack() {
		info, _ := os.Stat(o.own.Path(name)) // nil if missing
		infos[name] = info
		if last, known := w.last[name]; !known || !config.SameVersion(last, info) {
			w.changed[name] = true
			resting = resting && !known
		}
	}
	w.last = infos
	if !resting {
		return nil
	}
	changed := w.changed
	w.changed = nil
	return changed
}

// watchFiles notices a file that was brought up to date, so that its next edit counts,
// and gives the cluster a certificate that was replaced. The caller holds changing.
func (r *Revisions) watchFiles(ctx context.Context) {
	o := r.Origin()
	changed := r.files.settled(o, r.opts.Now())
	if len(changed) == 0 {
		return
	}
	r.see(o.memory.Seen)
	r.forgetRefusal()
	certificates := o.tlsFiles()
	maps.DeleteFunc(changed, func(name string, _ bool) bool { return certificates[name] == nil })
	like := config.Files{}
	for name := range changed {
		like[name] = nil
	}
	if !r.Origin().memory.Seen.HasEdits(o.own.read(like)) {
		return
	}
	paths := o.own.describe(slices.Sorted(maps.Keys(changed)))
	_, edited, err := r.contribute(ctx, intent{note: "new certificate"}, func(name string) bool { return certificates[name] != nil })
	if err != nil {
		r.opts.Event(notice.CertificateRefused, "", paths+" has changed, but the last good content stays in use: "+err.Error())
	} else if edited {
		r.opts.Event(notice.CertificateReloaded, "", "took the new "+paths)
	}
	r.files.retry(changed, err, r.opts.Now())
}

// forgetRefusal ends the warning about refused edits once the files no longer have them.
func (r *Revisions) forgetRefusal() {
	if o := r.Origin(); o.refusal != nil && !errors.Is(o.refusal, errSecret) && o.lacks == nil && !o.hasNews() {
		r.update(func() { r.origin.refusal = nil })
	}
}

// retry has the files looked at again in a while, unless they were taken or are invalid.
func (w *watcher) retry(changed map[string]bool, err error, now time.Time) {
	if err != nil && !isInvalid(err) {
		w.changed, w.nextAt = changed, now.Add(slowestRetry)
	}
}
