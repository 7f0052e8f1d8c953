package revisions

import (
	"fmt"

	"drover/internal/config"
	"drover/internal/notice"
)

// Warnings lists what is amiss with this node's config. Files that are merely behind are not.
func (r *Revisions) Warnings() (warnings notice.Warnings) {
	quorum, now := r.opts.Store.Report().Store.Quorum, r.now()
	o := now.origin
	switch {
	case o.locked:
		warnings.Add(notice.ConfigLocked, "runs its own files, since its saved config is under another secret and no node has given it a revision; "+
			"if the secret was replaced on all nodes, put the former one in %s on each, and reload",
			o.secretFile+config.SecondSecretSuffix)
	case now.cannot != "":
		warnings.Add(notice.ConfigBehind, "cannot run revision %d, and the config before it runs on: %s", now.latest.Number, now.cannot)
	case o.state.Cluster.Number == 0:
	case o.state.Pending && now.stuck != "":
		warnings.Add(notice.ConfigLocal, "runs a change that was made without a quorum, and cannot become a revision: %s", now.stuck)
	case o.state.Pending && !quorum:
		warnings.Add(notice.ConfigLocal, "runs a change that becomes a revision once the store has a quorum")
	case o.onTrial():
		warnings.Add(notice.ConfigLocal, "runs a config of its own until the next revision; `drover rollback %d` on this node ends that", now.latest.Number)
	}
	for _, conflict := range o.memory.Conflicts {
		warnings.Add(notice.ConfigConflict, "%s", conflict.describe())
	}
	if names := o.memory.Seen.Unapplied(); len(names) > 0 {
		warnings.Add(notice.ConfigDrift, "%s", o.describeUnapplied(names))
	}
	if o.lacks != nil {
		warnings.Add(notice.ConfigRefused, "serves nothing until another node gives it a revision, since its own files are incomplete: %v", o.lacks)
	} else if o.refusal != nil {
		warnings.Add(notice.ConfigRefused, "the last reload was refused, and the config before it runs on: %v", o.refusal)
	}
	if now.unsaved != "" {
		warnings.Add(notice.ConfigNotSaved, "cannot write %s, so a restart would begin with older settings: %s", cacheFile, now.unsaved)
	}
	return warnings
}

func (c Conflict) describe() string {
	return fmt.Sprintf("a change that was made here without a quorum is not in effect, since it clashes with revision %d: %s; "+
		"on this node, `drover config --conflict --write DIR` writes it out, and `drover config --dismiss` then forgets it", c.Revision, c.Reason)
}
