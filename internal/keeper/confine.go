package keeper

import (
	"drover/internal/child"
	"drover/internal/config"
)

// confinement returns how a child of this role is to be confined, by the config of the moment.
func (n *node) confinement(role child.Role, capabilities ...int) func() child.Confinement {
	return func() child.Confinement {
		secret := n.running().cfg.SecretFile
		return child.Confinement{
			Role: role, Capabilities: capabilities,
			Private: []string{secret, secret + config.SecondSecretSuffix, n.opts.ConfigPath, n.data.path},
		}
	}
}
