package workers

import "drover/internal/kube/lb"

// SetKubernetes gives the snapshot by which the config of the next Configure has
// been extended. The worker extends its own copy in the same way.
func (s *Supervisor) SetKubernetes(snapshot lb.Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setup.Kubernetes = snapshot
}
