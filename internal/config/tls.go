package config

import (
	"net/netip"
	"slices"
)

// TLS is how a balancer terminates TLS.
type TLS struct {
	Certificates []KeyPair // the first is the default
	// ByName stands in place of Certificates, and the names in those do not count. Its keys are
	// names, wildcards for one label, and "" for all others. An empty pair refuses the client.
	ByName                 map[string]KeyPair
	Ports                  []uint16 // of the listeners that speak TLS; none: all
	MinVersion, MaxVersion uint16   // as in crypto/tls
	Ciphers                []uint16 // none: those of crypto/tls
	ALPN                   []string
	StrictSNI              bool
	ClientCA               *File // nil: no client certificate is asked for
	ClientCertOptional     bool
}

// On reports whether the listeners with this port speak TLS. t may be nil.
func (t *TLS) On(port uint16) bool {
	return t != nil && (len(t.Ports) == 0 || slices.Contains(t.Ports, port))
}

// KeyPair is a certificate chain and its private key.
type KeyPair struct{ Cert, Key *File }

// BackendTLS is how backends are reached over TLS.
type BackendTLS struct {
	Verify     bool
	CA         *File  // nil: the system's authorities
	ServerName string // empty: the backend's DNS name or IP
	KeyPair           // the client certificate, if any
}

// Subnets is a set of addresses.
type Subnets []netip.Prefix

// Contains reports whether ip is in the set.
func (s Subnets) Contains(ip netip.Addr) bool {
	for _, subnet := range s {
		if subnet.Contains(ip) {
			return true
		}
	}
	return false
}

// TLSFiles lists the certificates, keys and authorities of the balancers.
func (c *Config) TLSFiles() (files []*File) {
	for _, b := range c.Balancers {
		if b.TLS != nil {
			files = append(files, b.TLS.ClientCA)
			for _, pair := range b.TLS.Certificates {
				files = append(files, pair.Cert, pair.Key)
			}
		}
		for _, pool := range b.Pools() {
			if t := pool.Greeting.TLS; t != nil {
				files = append(files, t.CA, t.Cert, t.Key)
			}
		}
	}
	return slices.DeleteFunc(files, func(f *File) bool { return f == nil })
}
