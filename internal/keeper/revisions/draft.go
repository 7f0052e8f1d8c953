package revisions

import (
	"bytes"
	"fmt"
	"maps"
	"time"

	"drover/internal/config"
)

// draft is a checked config that no node runs yet.
type draft struct {
	cfg     *config.Config
	bundle  config.Bundle
	sources map[string]config.Provenance // where its files came from, by name
	notes   []string                     // for the operator
}

// packer is config.Folder's Pack or PackMore.
type packer func(config.Files) (*config.Config, config.Bundle, error)

// draft checks the files that are to follow a config. retry is that of api.Offer.
func (o Origin) draft(before config.Bundle, files config.Files, pack packer, retry ...string) (draft, error) {
	cfg, bundle, err := pack(files)
	if err != nil {
		return draft{}, err
	}
	// What an earlier release stored must not hold up a renewed certificate.
	if len(cfg.Unsafe) > 0 && !bytes.Equal(bundle.Main, before.Main) {
		return draft{}, cfg.Unsafe
	}
	d := draft{cfg: cfg, bundle: bundle, sources: before.Ledger.Provenances()}
	if d, err = o.keepReleases(before, o.keepScale(before, d), retry); err != nil {
		return d, err
	}
	if d.bundle.SameContent(bundle) {
		return d, nil
	}
	if d.cfg, err = o.parse(d.bundle); err != nil {
		return d, fmt.Errorf("with what `drover scale` or `drover rollback --service` has set: %w", err)
	}
	return d, nil
}

// after is the draft as the successor of a revision.
func (d draft) after(head Head, now time.Time) config.Bundle {
	next := d.bundle
	moment := config.Moment{Revision: head.Revision.Number + 1, Time: now.UTC()}
	next.Ledger = head.Bundle.Ledger.After(head.Bundle.Unpack(), next.Unpack(), moment, d.sources)
	next.ReadAt = moment.Time
	return next
}

// takenFrom records the source of each file that differs from what was there before.
func (d draft) takenFrom(before config.Files, source func(name string) config.Provenance) draft {
	files := d.bundle.Unpack()
	d.sources = maps.Clone(d.sources)
	for _, name := range files.Names(before) {
		if !files.Agrees(before, name) {
			d.sources[name] = source(name)
		}
	}
	return d
}
