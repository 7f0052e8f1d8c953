package haproxy

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"

	"golang.org/x/crypto/blowfish" //nolint:staticcheck // bcrypt is defined on it
)

// maxPassword is all that bcrypt reads.
const maxPassword = 72

// hashPassword is bcrypt with a salt that follows from the login, so that the same
// files always give the same config. Package bcrypt takes only a random salt.
func hashPassword(password, login string) string {
	const cost = 10
	digest := sha256.Sum256([]byte("drover import " + login))
	salt, key := digest[:16], []byte(password+"\x00")
	cipher, _ := blowfish.NewSaltedCipher(key, salt) // it fails only for an empty key
	for range 1 << cost {
		blowfish.ExpandKey(key, cipher)
		blowfish.ExpandKey(salt, cipher)
	}
	sum := []byte("OrpheanBeholderScryDoubt")
	for i := 0; i < len(sum); i += blowfish.BlockSize {
		for range 64 {
			cipher.Encrypt(sum[i:], sum[i:])
		}
	}
	encoding := base64.NewEncoding("./ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789").WithPadding(base64.NoPadding)
	return fmt.Sprintf("$2a$%d$%s%s", cost, encoding.EncodeToString(salt), encoding.EncodeToString(sum[:23]))
}
