package address

import "drover/internal/config"

// Admit fails if the host lacks an interface that an address needs.
func (s Scout) Admit(a config.Address) error {
	for _, name := range tracked(a) {
		if _, err := named(s.links, name); err != nil {
			return err
		}
	}
	_, err := locate(a, s.links)
	return err
}
