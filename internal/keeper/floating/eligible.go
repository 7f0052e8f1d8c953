package floating

import (
	"drover/internal/address"
	"drover/internal/config"
)

// Ineligible says, by name, why a node with these labels could never hold some of a
// config's addresses on this host. What may pass, such as a lost carrier, is left out.
func Ineligible(cfg *config.Config, labels config.Labels, noExec bool) map[string]string {
	reasons := map[string]string{}
	host, unread := address.ReadInterfaces(cfg)
	for _, a := range cfg.Addresses {
		if why := excluded(a, labels, noExec); why != "" {
			reasons[a.Name] = why
		} else if err := host.Admit(a); err != nil && unread == nil {
			reasons[a.Name] = err.Error()
		}
	}
	return reasons
}

// excluded says why the config itself keeps a node from holding an address, if it does.
func excluded(a config.Address, labels config.Labels, noExec bool) string {
	switch {
	case labels.Witness():
		return "it is a witness"
	case !a.Where.Matches(labels):
		return "its labels do not match `where`"
	case noExec && (len(a.Acquire) > 0 || a.Check != nil && a.Check.Kind == config.CheckCommand):
		return "the address needs a command, and this node was started with --no-exec"
	}
	return ""
}
