package ingress

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
)

// An offer is a Secret that an Ingress names for a host, or for "", any other name.
type offer struct {
	object       *networkingv1.Ingress
	host, secret string
	breadth      int // of what the Ingress says
}

// grantCertificates goes by the hosts that a namespace owns, never by the names in a
// certificate: anybody can make one with any name.
func (p *planner) grantCertificates() {
	var offers []offer
	for _, object := range p.Ingresses {
		offers = append(offers, p.offersOf(object)...)
	}
	usable := p.sealSecrets(offers)
	offers = incumbentsFirst(offers, func(o offer) bool { return o.host == "" && o.secret == p.last.Fallback })
	slices.SortStableFunc(offers, func(a, b offer) int { return cmp.Compare(a.breadth, b.breadth) })
	for _, o := range offers {
		host := p.next.Hosts[o.host]
		switch leaf := usable[o.secret]; {
		case leaf == nil:
		case o.host == "":
			p.next.Fallback = cmp.Or(p.next.Fallback, o.secret)
		case host.Secret == "":
			host.Secret = o.secret
			p.next.Hosts[o.host] = host
			if !slices.ContainsFunc(leaf.DNSNames, func(name string) bool { return covers(strings.ToLower(name), o.host) }) {
				p.complain(o.object, reasonSecret, "the certificate in the Secret %s is not for %s, so clients will refuse it", o.secret, o.host)
			}
		}
	}
}

func (p *planner) offersOf(object *networkingv1.Ingress) (offers []offer) {
	hosts := slices.DeleteFunc(hostsOf(object), func(host string) bool { return !p.owns(object.Namespace, host) })
	for _, entry := range object.Spec.TLS {
		secret, named := object.Namespace+"/"+entry.SecretName, entry.Hosts
		if entry.SecretName == "" {
			p.complain(object, reasonSecret, "an entry under tls has no secretName")
			continue
		}
		if len(named) == 0 {
			named = []string{""}
		}
		if len(hostsOf(object)) == 0 {
			offers = append(offers, offer{object, "", secret, breadth("")})
		}
		for _, wide := range named {
			for _, host := range hosts {
				if covers(wide, host) {
					offers = append(offers, offer{object, host, secret, breadth(wide)})
				}
			}
		}
	}
	return offers
}

// sealSecrets adds them to the Table, and returns their certificates. A Secret that has
// gone bad keeps what it had, but one that is deleted does not.
func (p *planner) sealSecrets(offers []offer) map[string]*x509.Certificate {
	secrets, leaves, problems := byName(p.Secrets), map[string]*x509.Certificate{}, map[string]error{}
	// The room of those in use is theirs, so one that grows takes it from no other.
	room := maxSecrets
	reserved := map[string]int{}
	for _, o := range offers {
		if !has(reserved, o.secret) && secrets[o.secret] != nil {
			reserved[o.secret] = len(p.last.Secrets[o.secret])
			room -= reserved[o.secret]
		}
	}
	for _, o := range offers {
		if !has(problems, o.secret) {
			sealed, err := p.seal(o.secret, secrets[o.secret], room+reserved[o.secret])
			problems[o.secret] = err
			if pair, ok := p.Keys.open(sealed); ok {
				put(&p.next.Secrets, o.secret, sealed)
				leaves[o.secret] = leafOf(pair)
				p.noteLapse(o, leaves[o.secret].NotAfter)
			}
			room -= max(len(p.next.Secrets[o.secret])-reserved[o.secret], 0)
		}
		if err := problems[o.secret]; err != nil {
			p.complain(o.object, reasonSecret, "the Secret %.320s %v", o.secret, err)
		}
	}
	return leaves
}

func (p *planner) noteLapse(o offer, end time.Time) {
	expired := complaint(o.object, reasonSecret, "the certificate in the Secret %s expired at %s", o.secret, end.UTC().Format(time.RFC3339))
	p.next.Lapses = append(p.next.Lapses, Lapse{end.Unix(), expired})
}

// seal may return both something to go on with and an error. It keeps what any of the
// keys opens, so nodes that are at different steps of a rotation agree.
func (p *planner) seal(name string, secret *corev1.Secret, room int) (Sealed, error) {
	if secret == nil {
		return nil, errors.New("does not exist, or lacks the type " + string(corev1.SecretTypeTLS))
	}
	pair := Pair{Chain: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]}
	last, had := p.Keys.open(p.last.Secrets[name])
	if had && bytes.Equal(pair.Chain, last.Chain) && bytes.Equal(pair.Key, last.Key) {
		return p.last.Secrets[name], nil
	}
	sealed, err := p.Keys.seal(pair), check(pair)
	if err == nil && len(sealed) > room {
		err = fmt.Errorf("does not fit: the Secrets of all Ingresses together have at most %d KiB", maxSecrets>>10)
	}
	switch {
	case err == nil:
		return sealed, nil
	case had:
		return p.last.Secrets[name], fmt.Errorf("%w; its last good certificate stays in use", err)
	}
	return nil, err
}

func check(pair Pair) error {
	if len(pair.Chain)+len(pair.Key) > maxSecret {
		return fmt.Errorf("has more than %d KiB", maxSecret>>10)
	}
	if _, err := tls.X509KeyPair(pair.Chain, pair.Key); err != nil {
		return fmt.Errorf("has no usable certificate and key: %.160q", strings.TrimPrefix(err.Error(), "tls: "))
	}
	return nil
}

// leafOf takes a Pair that has been checked.
func leafOf(pair Pair) *x509.Certificate {
	block, rest := pem.Decode(pair.Chain)
	for block.Type != "CERTIFICATE" {
		block, rest = pem.Decode(rest)
	}
	leaf, _ := x509.ParseCertificate(block.Bytes)
	return leaf
}
