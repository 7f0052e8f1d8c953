package keeper

import (
	"context"

	"drover/internal/api"
	"drover/internal/keeper/doctor"
)

// newDoctor returns this node's agent.
func (n *node) newDoctor() *doctor.Agent {
	return doctor.NewAgent(func() doctor.Self {
		self := n.mesh.Self()
		return doctor.Self{
			Name: self.Name, Addr: self.Addr, Labels: self.Labels, Config: n.running().cfg,
			DataDir: n.data.path, NoExec: n.opts.NoExec, Running: true,
		}
	})
}

// diagnose leads a visit of the doctor.
func (n *node) diagnose(ctx context.Context, request api.DoctorRequest) (api.Diagnosis, error) {
	status, err := n.status(ctx, api.None{})
	if err != nil {
		return api.Diagnosis{}, err
	}
	return doctor.Visit{Agent: n.doctor, Keys: n.keys, Members: n.mesh.Members(), Hosts: request.Hosts, Status: &status}.Run(ctx)
}
