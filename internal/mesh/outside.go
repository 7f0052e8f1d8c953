package mesh

import (
	"errors"
	"net/netip"

	"drover/internal/config"
)

// OwnAddress is the address that a node on this host would take as its own, given
// the addresses that `nodes` stands for. It is invalid if there is none.
func OwnAddress(cfg *config.Config, listed []netip.Addr) (netip.Addr, error) {
	locals, err := listLocals(listed)
	c := clues{network: cfg.Network, listed: listed}
	for _, a := range cfg.Addresses {
		c.floating = append(c.floating, a.IPs...)
	}
	return c.choose(locals), err
}

// Stranger says whether a client's handshake failed on a drover with another
// secret, or on one of another cluster.
func (k *Keys) Stranger(err error) (wrongSecret, otherCluster bool) {
	err = k.blame(err)
	return errors.Is(err, errWrongSecret), errors.Is(err, errOtherCluster)
}
