package kubepki

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
)

// encryptionFile tells the API server how to encrypt Secrets. Its first provider
// writes, and all of them read.
const encryptionFile = "encryption.yaml"

const (
	encryptionHead = `# The key of the Secrets in the store. Without it, they are lost.
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
`
	plainProvider = "      - identity: {}\n"
)

// encryption makes the key, and never replaces it. In a cluster that has run without, the
// key at first only decrypts: an API server that lacks it could not read what another wrote.
func (f *folder) encryption(begin bool) error {
	switch {
	case f.has(encryptionFile):
		if rest, waits := f.decryptingOnly(); waits && begin {
			f.put(encryptionFile, fmt.Append(nil, encryptionHead, string(rest), plainProvider), private)
		}
	case f.has(droverUser + ".crt"): // the two are made together
		return fmt.Errorf("%s is missing, and without its key no Secret can be read; copy it from another node, or from what `drover config --write` gives", f.path(encryptionFile))
	case f.has(clusterCA+".crt") && f.has("sa.key") && begin:
		return fmt.Errorf("the API servers must get %s before one encrypts; run this without --encrypt, and apply that first", encryptionFile)
	case f.has(clusterCA+".crt") && f.has("sa.key"):
		f.put(encryptionFile, []byte(encryptionHead+plainProvider+newProvider()), private)
	default:
		f.put(encryptionFile, []byte(encryptionHead+newProvider()+plainProvider), private)
	}
	return nil
}

func newProvider() string {
	key := make([]byte, 32)
	rand.Read(key) // never fails
	return fmt.Sprintf("      - secretbox: {keys: [{name: key1, secret: %q}]}\n", base64.StdEncoding.EncodeToString(key))
}

// decryptingOnly returns the providers that come after the plain one, if that is the first.
func (f *folder) decryptingOnly() (rest []byte, is bool) {
	data, _ := f.read(encryptionFile) // one that cannot be read is not that
	return bytes.CutPrefix(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte(encryptionHead+plainProvider))
}

// OnlyDecrypts reports whether a folder has a key for Secrets that does not encrypt yet.
func OnlyDecrypts(dir string) bool {
	_, is := (&folder{dir: dir}).decryptingOnly()
	return is
}
