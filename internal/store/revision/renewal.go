package revision

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"slices"

	"drover/internal/config"
)

// Rollback returns an earlier revision's files with the certificates that nodes have renewed
// since, and the names of those.
func Rollback(earlier, current config.Files, ledger config.Ledger) (files config.Files, renewed []string) {
	files = maps.Clone(earlier)
	for _, name := range earlier.Names(nil) {
		entry := ledger.Files[name]
		byItself := entry.From.Reloaded && entry.Since.Revision != ledger.Files[config.MainFile].Since.Revision
		if !byItself || !renews(current, earlier, name) {
			continue
		}
		renewed = append(renewed, name)
		for _, part := range pairOf(current, name) {
			files.Take(current, part)
		}
	}
	return files, renewed
}

// renews reports whether ours has, under a name, a certificate with its key that is
// newer than the one in theirs.
func renews(ours, theirs config.Files, name string) bool {
	next, old := leaf(ours[name]), leaf(theirs[name])
	if next == nil || old == nil || next.Equal(old) {
		return false
	}
	// Authorities backdate by different amounts, and lifetimes are getting shorter.
	newer := next.NotBefore.After(old.NotBefore) || next.NotAfter.After(old.NotAfter) ||
		next.NotBefore.Equal(old.NotBefore) && next.NotAfter.Equal(old.NotAfter)
	return newer && len(pairOf(ours, name)) > 0
}

// pairOf lists a certificate's file and those that have its key, or nothing if none has.
func pairOf(files config.Files, name string) (pair []string) {
	for _, other := range files.Names(nil) {
		if !bytes.Contains(files[other], []byte("PRIVATE KEY-----")) {
			continue
		}
		if _, err := tls.X509KeyPair(files[name], files[other]); err == nil {
			pair = append(pair, other)
		}
	}
	if slices.Contains(pair, name) {
		return []string{name}
	}
	// Another certificate's file may have the same key in it.
	pair = slices.DeleteFunc(pair, func(other string) bool { return leaf(files[other]) != nil })
	if len(pair) == 0 {
		return nil
	}
	return append(pair, name)
}

// leaf is the first certificate of a PEM file, or nil.
func leaf(content []byte) *x509.Certificate {
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificate, _ := x509.ParseCertificate(block.Bytes) // nil if damaged
			return certificate
		}
	}
	return nil
}
