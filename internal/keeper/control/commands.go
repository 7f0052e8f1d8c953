package control

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"drover/internal/api"
	"drover/internal/mesh"
	"drover/internal/notice"
)

// Routes adds the commands of revisions and the store to the control API.
func (c *Control) Routes(mux *http.ServeMux) {
	api.PostPlan.Serve(mux, c.revisions.Plan)
	api.PostApply.Serve(mux, c.revisions.Apply)
	api.PostRollback.Serve(mux, c.revisions.Rollback)
	api.PostRollbackService.Serve(mux, c.revisions.RollbackService)
	api.PostRestart.Serve(mux, c.revisions.Restart)
	api.PostPromote.Serve(mux, c.revisions.Promote)
	api.PostGoals.Serve(mux, c.revisions.Goals)
	api.PostScale.Serve(mux, c.revisions.Scale)
	api.PostConfig.Serve(mux, c.revisions.Show)
	api.PostLook.Serve(mux, func(context.Context, api.None) (api.None, error) {
		c.revisions.Look()
		return api.None{}, nil
	})
	api.PostDismiss.Serve(mux, func(context.Context, api.None) (api.None, error) { return api.None{}, c.revisions.Dismiss() })
	api.PostForget.Serve(mux, c.forget)
	api.GetRevisions.Serve(mux, func(ctx context.Context, _ api.None) ([]api.Revision, error) { return c.store.Revisions(ctx) })
	c.store.Routes(mux)
}

func (c *Control) forget(ctx context.Context, request api.ForgetRequest) (api.None, error) {
	members := c.opts.Mesh.Members()
	i := slices.IndexFunc(members, func(m mesh.Member) bool { return m.Name == request.Node || m.ID.String() == request.Node })
	if i < 0 {
		return api.None{}, fmt.Errorf("no node is named %q; `drover status` lists them", request.Node)
	}
	goal, err := c.store.Forget(ctx, members[i].ID.String())
	if err != nil {
		return api.None{}, err
	}
	c.opts.Event(notice.NodeForgotten, members[i].Name, members[i].Name+" is forgotten, on an operator's word")
	_, err = c.store.Await(ctx, goal)
	return api.None{}, err
}
