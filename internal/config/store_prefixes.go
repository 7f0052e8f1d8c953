package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"drover/internal/escape"
)

// Prefixes travel in a certificate, which bounds them.
const (
	maxPrefixes     = 16
	maxPrefixLength = 256
)

// KeyPrefixes select the keys of the store's outside clients that begin with one of them. None selects all.
type KeyPrefixes []string

// Check says why these cannot be used, or is nil.
func (p KeyPrefixes) Check() error {
	if len(p) > maxPrefixes {
		return fmt.Errorf("expected at most %d prefixes, not %d", maxPrefixes, len(p))
	}
	for _, prefix := range p {
		switch {
		case prefix == "":
			return errors.New("a prefix is empty; expected the beginning of keys, such as /registry/")
		case len(prefix) > maxPrefixLength:
			return fmt.Errorf("a prefix has at most %d bytes, not %d", maxPrefixLength, len(prefix))
		case !utf8.ValidString(prefix) || strings.ContainsFunc(prefix, unicode.IsControl):
			return fmt.Errorf("the prefix %s is not printable text", escape.Quote(prefix))
		case strings.HasSuffix(prefix, "*"):
			return fmt.Errorf("the prefix %s is no pattern; leave out the *", escape.Quote(prefix))
		}
	}
	return nil
}

// Cover reports whether they select a key.
func (p KeyPrefixes) Cover(key []byte) bool { return p.CoverRange(key, nil) }

// CoverRange reports whether one of them selects all of a range. The range is as etcd
// reads it: without an end it is the one key, and the end "\x00" is after every key.
func (p KeyPrefixes) CoverRange(key, end []byte) bool {
	if len(p) == 0 {
		return true
	}
	if string(end) == "\x00" {
		return false
	}
	return slices.ContainsFunc(p, func(prefix string) bool {
		after := []byte(prefix)
		after[len(after)-1]++ // UTF-8 has no byte 0xff
		return strings.HasPrefix(string(key), prefix) && string(end) <= string(after)
	})
}

// String lists them for a message.
func (p KeyPrefixes) String() string {
	var quoted []string
	for _, prefix := range p {
		quoted = append(quoted, escape.Quote(prefix))
	}
	return strings.Join(quoted, " or ")
}

func (v value) keyPrefixes() (prefixes KeyPrefixes) {
	for _, item := range v.atLeastOne("prefix") {
		if prefix, ok := item.scalar("the beginning of keys, such as /service/"); ok {
			prefixes = append(prefixes, prefix)
		}
	}
	if err := prefixes.Check(); err != nil {
		v.errorf("%v", err)
	}
	return prefixes
}
