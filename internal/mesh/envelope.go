package mesh

import (
	"crypto/rand"
	"errors"

	"golang.org/x/crypto/chacha20poly1305"

	"drover/internal/disk"
)

// MaxPayload is the most that Send carries.
const MaxPayload = 8192

// Every datagram on the gossip and discovery ports is an envelope:
//
//	magic (4) | version (1) | kind (1) | cluster tag (8) | nonce (24) | sealed body
//
// The seal covers the header too.
const (
	envelopeMagic   = "DRVM"
	envelopeVersion = 1

	versionAt   = len(envelopeMagic)
	kindAt      = versionAt + 1
	tagAt       = kindAt + 1
	nonceAt     = tagAt + len(clusterTag{})
	bodyAt      = nonceAt + chacha20poly1305.NonceSizeX
	maxEnvelope = bodyAt + MaxPayload + chacha20poly1305.Overhead
)

// kind says whom an envelope's body is for. Unknown kinds are dropped.
type kind uint8

const (
	kindGossip  kind = 1 // memberlist
	kindPayload kind = 2 // Options.Packet
	kindBeacon  kind = 3 // discovery
	kindKnock   kind = 4 // nobody: it lets a node with other keys report the sender
)

var errNotEnvelope = errors.New("not a drover datagram")

func (k *Keys) seal(kind kind, body []byte) []byte {
	var header [bodyAt]byte
	copy(header[:], envelopeMagic)
	header[versionAt], header[kindAt] = envelopeVersion, byte(kind)
	copy(header[tagAt:], k.tag[:])
	rand.Read(header[nonceAt:])
	out := append(make([]byte, 0, bodyAt+len(body)+chacha20poly1305.Overhead), header[:]...)
	return k.inUse().datagrams.Seal(out, header[nonceAt:], body, header[:nonceAt])
}

// open returns a body that shares no memory with the datagram.
func (k *Keys) open(datagram []byte) (kind, []byte, error) {
	switch {
	case len(datagram) < bodyAt+chacha20poly1305.Overhead || string(datagram[:versionAt]) != envelopeMagic:
		return 0, nil, errNotEnvelope
	case datagram[versionAt] > envelopeVersion:
		return 0, nil, disk.ErrNewer
	case clusterTag(datagram[tagAt:]) != k.tag:
		return 0, nil, errOtherCluster
	}
	for _, secret := range *k.secrets.Load() {
		if body, err := secret.datagrams.Open(nil, datagram[nonceAt:bodyAt], datagram[bodyAt:], datagram[:nonceAt]); err == nil {
			return kind(datagram[kindAt]), body, nil
		}
	}
	return 0, nil, errWrongSecret
}
