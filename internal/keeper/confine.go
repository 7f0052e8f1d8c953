package keeper

import (
	"golang.org/x/sys/unix"

	"drover/internal/child"
	"drover/internal/config"
)

// confinement returns how a child of this role is to be confined, by the config of the moment.
func (n *node) confinement(role child.Role, capabilities ...int) func() child.Confinement {
	return func() child.Confinement {
		private := []string{n.opts.ConfigPath, n.data.path}
		for _, secret := range []string{n.running().cfg.SecretFile, n.plane.Revisions().SecretFile()} {
			private = append(private, secret, secret+config.SecondSecretSuffix)
		}
		if err := child.Weakness(); err != nil {
			n.log.Warn("the "+role.String()+" process can read the secret", "why", err)
		}
		return child.Confinement{Role: role, Capabilities: capabilities, Private: private}
	}
}

// workerConfinement leaves no capability, unless `port` has put the listener for copies of
// flows on a low port. The keeper opens all others.
func (n *node) workerConfinement(ports config.Ports) func() child.Confinement {
	const firstHighPort = 1024
	if ports.Copies() < firstHighPort {
		return n.confinement(child.Worker, unix.CAP_NET_BIND_SERVICE)
	}
	return n.confinement(child.Worker)
}
