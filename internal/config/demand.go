package config

import "fmt"

// The limits on services together.
const (
	maxServices = 1000
	maxDemand   = 5000
	// ReplicasPerNode is how many replicas a cluster may be asked for, for each of its nodes.
	ReplicasPerNode = 250
)

// Demand is how many replicas the services ask for in a cluster of so many nodes.
func (c *Config) Demand(nodes int) (replicas int) {
	for _, s := range c.Services {
		replicas += s.Replicas
		if s.Everywhere {
			replicas += nodes
		}
	}
	return replicas
}

// CheckDemand refuses more replicas than a cluster of so many nodes may have.
func (c *Config) CheckDemand(nodes int) error {
	switch demand := c.Demand(nodes); {
	case demand > maxDemand:
		return fmt.Errorf("the services have %d replicas together, and a cluster may have %d", demand, maxDemand)
	case demand > nodes*ReplicasPerNode:
		return fmt.Errorf("the services have %d replicas together, and a cluster may have %d for each node, which makes %d",
			demand, ReplicasPerNode, nodes*ReplicasPerNode)
	}
	return nil
}

// limitServices can only warn of too few nodes: more may have joined than the config names.
func (d *decoder) limitServices(at value) {
	nodes := max(1, d.cfg.Nodes.Count)
	err := d.cfg.CheckDemand(nodes)
	switch {
	case len(d.cfg.Services) > maxServices:
		at.unsafef("has %d services, and a cluster may have %d", len(d.cfg.Services), maxServices)
	case d.cfg.Demand(nodes) > maxDemand:
		at.unsafef("%v", err)
	case err != nil:
		at.warnf("%v; `drover apply` refuses that until more nodes have joined", err)
	}
}
