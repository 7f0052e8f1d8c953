package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"drover/internal/escape"
)

// ReadSecret returns the cluster's secret, at least MinSecretSize bytes. How an
// editor saved it makes no difference: see canonicalSecret.
func ReadSecret(path string) ([]byte, error) {
	shown := ShellWord(path)
	create := fmt.Sprintf("(umask 077; head -c 32 /dev/urandom | base64 > %s)", shown)
	data, err := readFile(path, MaxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the secret %s %w; copy it from another node, or for a new cluster run: %s", shown, err, create)
	}
	if err != nil {
		return nil, fmt.Errorf("the secret %s %w", shown, err)
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("the secret %s %w", shown, plainly(err))
	}
	var faults []string
	secret := canonicalSecret(data)
	if len(secret) < MinSecretSize {
		faults = append(faults, fmt.Sprintf("is too short: %d bytes, but it needs %d or more; copy it from another node, or for a new cluster run: %s",
			len(secret), MinSecretSize, create))
	}
	if mode := info.Mode().Perm(); mode&0o006 != 0 {
		exposure := "world-readable"
		if mode&0o004 == 0 {
			exposure = "world-writable"
		}
		faults = append(faults, fmt.Sprintf("is %s (mode %04o); run: chmod 600 %s", exposure, mode, shown))
	}
	if len(faults) > 0 {
		return nil, fmt.Errorf("the secret %s %s", shown, strings.Join(faults, "; it also "))
	}
	return secret, nil
}

// SecondSecretSuffix follows the secret's path to name a secret that is accepted
// but not used. It exists only while the secret is being rotated.
const SecondSecretSuffix = ".second"

// ReadSecrets returns the secret at path, and then the second one if there is any.
func ReadSecrets(path string) ([][]byte, error) {
	first, err := ReadSecret(path)
	if err != nil {
		return nil, err
	}
	second, err := ReadSecret(path + SecondSecretSuffix)
	if errors.Is(err, fs.ErrNotExist) || bytes.Equal(first, second) {
		return [][]byte{first}, nil
	} else if err != nil {
		return nil, err
	}
	return [][]byte{first, second}, nil
}

// canonicalSecret drops a byte order mark and final line ends, and in text
// turns CRLF into LF. Every key derives from the result, so the rules must
// never change.
func canonicalSecret(data []byte) []byte {
	// Nearly any bytes are valid UTF-16, so only ASCII is taken for it.
	if text := asUTF8(data); isText(text) && (utf8.Valid(data) || utf8.RuneCount(text) == len(text)) {
		return bytes.ReplaceAll(bytes.TrimRight(text, "\r\n"), []byte("\r\n"), []byte("\n"))
	}
	// One in 128 random secrets ends in CR or LF by chance. That must not make
	// it too short.
	if len(data) >= len(bom)+MinSecretSize {
		data = bytes.TrimPrefix(data, []byte(bom))
	}
	return data[:max(len(bytes.TrimRight(data, "\r\n")), min(len(data), MinSecretSize))]
}

func isText(data []byte) bool {
	return utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
}

// ShellWord quotes a path, if need be, for a command that the user may paste.
func ShellWord(path string) string {
	if !strings.ContainsFunc(path, func(r rune) bool { return r != '/' && !isNameRune(r) }) {
		return path
	}
	return "'" + escape.Printable(strings.ReplaceAll(path, "'", `'\''`)) + "'"
}
