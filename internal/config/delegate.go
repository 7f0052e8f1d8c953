package config

import "slices"

// A Delegate stands in for a process that may not do what a check needs.
type Delegate interface {
	// Read returns the present content of one of the check's files; see LiveFile.
	Read(*File) []byte
}

// BackendChecks lists the checks of all balancers and their routes.
func (c *Config) BackendChecks() (checks []*Check) {
	for i := range c.Balancers {
		checks = append(checks, c.Balancers[i].Checks()...)
	}
	return checks
}

// Checks lists the balancer's own check and those of its routes.
func (b *Balancer) Checks() []*Check {
	checks := []*Check{&b.Check}
	for i := range b.Routes {
		checks = append(checks, &b.Routes[i].Check)
	}
	return checks
}

// Files lists those that the check reads again when they change.
func (c *Check) Files() []*File {
	return slices.DeleteFunc([]*File{c.CA, c.Cert, c.Key, c.Token}, func(f *File) bool { return f == nil })
}
