// Package seal encrypts what the store keeps at rest.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
)

// ErrNoKey means that none of the keys at hand opens a box.
var ErrNoKey = errors.New("it is encrypted under a secret that this node does not have")

// Key is 32 secret bytes.
type Key []byte

// NewKey makes a random key.
func NewKey() Key {
	key := make(Key, 32)
	_, _ = rand.Read(key) // documented never to fail
	return key
}

// Derive returns an independent key for one purpose.
func (k Key) Derive(purpose string) Key {
	mac := hmac.New(sha256.New, k)
	mac.Write([]byte(purpose))
	return mac.Sum(nil)
}

// ID names the key without giving it away.
func (k Key) ID() string { return hex.EncodeToString(k.Derive("id")[:6]) }

// Box is data that only one key opens.
type Box struct {
	Key  string `json:"key"` // its ID
	Data []byte `json:"data"`
}

// Seal encrypts with AES-256-GCM.
func (k Key) Seal(plain []byte) Box {
	return Box{Key: k.ID(), Data: k.aead().Seal(nil, nil, plain, nil)}
}

// Open decrypts with whichever of the keys sealed the box.
func (b Box) Open(keys []Key) ([]byte, error) {
	for _, key := range keys {
		if key.ID() == b.Key {
			return key.aead().Open(nil, nil, b.Data, nil)
		}
	}
	return nil, ErrNoKey
}

func (k Key) aead() cipher.AEAD {
	// Neither fails for an AES key of 32 bytes.
	block, _ := aes.NewCipher(k.Derive("seal"))
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}
