package ingress

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// KeyPurpose is what the Keys are derived for, from the cluster's secret.
const KeyPurpose = "ingress secrets"

// Keys have 32 bytes each. The first seals, and all open.
type Keys [][]byte

// Sealed is a Pair as the store and the disks have it: a nonce, and the output of AES-GCM.
type Sealed []byte

// Pair is a certificate chain and its private key, in PEM.
type Pair struct {
	Chain []byte `json:"chain"`
	Key   []byte `json:"key"`
}

// seal takes its nonce from the content, so that all nodes plan the same Table.
func (keys Keys) seal(pair Pair) Sealed {
	plain := slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(pair.Chain))), pair.Chain, pair.Key)
	box := boxFor(keys[0])
	nonce := mac(mac(keys[0], []byte("nonce")), plain)[:box.NonceSize()]
	return append(nonce, box.Seal(nil, nonce, plain, nil)...)
}

func (keys Keys) open(sealed Sealed) (Pair, bool) {
	for _, key := range keys {
		box := boxFor(key)
		if len(sealed) < box.NonceSize() {
			break
		}
		if plain, err := box.Open(nil, sealed[:box.NonceSize()], sealed[box.NonceSize():], nil); err == nil {
			end := 4 + binary.BigEndian.Uint32(plain)
			return Pair{Chain: plain[4:end], Key: plain[end:]}, true
		}
	}
	return Pair{}, false
}

func boxFor(key []byte) cipher.AEAD {
	block, _ := aes.NewCipher(mac(key, []byte("cipher"))) // the size is right
	box, _ := cipher.NewGCM(block)
	return box
}

func mac(key, data []byte) []byte {
	sum := hmac.New(sha256.New, key)
	sum.Write(data)
	return sum.Sum(nil)
}

// Opened is a Table's Secrets in clear, which a node has only in memory.
type Opened map[string]OpenSecret

// OpenSecret is a Pair, and the first bytes of what it was opened from.
type OpenSecret struct {
	Pair
	From []byte `json:"from"`
}

// Open keeps what was open before, since the cluster's secret may have changed while the API is down.
func (t Table) Open(keys Keys, before Opened) (opened Opened) {
	const enough = 16
	for name, sealed := range t.Secrets {
		from := sealed[:min(len(sealed), enough)]
		secret, ok := before[name]
		if !ok || !bytes.Equal(secret.From, from) {
			secret.Pair, ok = keys.open(sealed)
			secret.From = from
		}
		if ok {
			put((*map[string]OpenSecret)(&opened), name, secret)
		}
	}
	return opened
}
