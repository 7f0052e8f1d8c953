package node

import (
	"context"

	"drover/internal/kube/volumes"
)

// keepVolumes makes and deletes the folders of this node's local volumes.
func (a *Agent) keepVolumes(ctx context.Context) {
	report := func(err error) { a.Report("volumes", err) }
	volumes.Folders{Client: a.Client, Node: a.Settings.Name, Dir: volumes.Folder, Report: report}.Run(ctx)
}
