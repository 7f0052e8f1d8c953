package cli

import (
	"bufio"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"

	"drover/internal/api"
	"drover/internal/store/seal"
)

// Commands that run from a timer replace what they wrote the last time. These
// functions find the files that are someone else's.

func hasContent(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0
}

// isSnapshot reports whether a file begins as a sealed or a plain snapshot does.
func isSnapshot(path string) bool {
	const boltMagic, boltMagicAt = 0xED0CDAED, 16
	const page, checksum = 512, 32 // a database that etcd uses has no checksum
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	content := bufio.NewReader(file)
	if seal.IsStream(content) {
		return true
	}
	head, err := content.Peek(boltMagicAt + 4)
	if err != nil || binary.NativeEndian.Uint32(head[boltMagicAt:]) != boltMagic {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Size()%page == checksum
}

// foreignCredentials lists the files in dir that `store credentials` would replace, and has not written.
func foreignCredentials(dir string) (paths []string) {
	// A key is judged by its certificate.
	for _, file := range [][2]string{{"ca.crt", "ca.crt"}, {"client.crt", "client.crt"}, {"client.key", "client.crt"}} {
		path := filepath.Join(dir, file[0])
		if hasContent(path) && !issuedByStore(filepath.Join(dir, file[1])) {
			paths = append(paths, path)
		}
	}
	return paths
}

func issuedByStore(path string) bool {
	data, _ := os.ReadFile(path) // one that cannot be read is not
	block, _ := pem.Decode(data)
	if block == nil {
		return false
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	return err == nil && strings.HasPrefix(cert.Issuer.CommonName, api.StoreAuthority)
}
