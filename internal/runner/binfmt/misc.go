package binfmt

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// registered reports whether the kernel has been given a handler for the file, such as an emulator.
func registered(name string, head []byte) bool {
	handlers, _ := filepath.Glob("/proc/sys/fs/binfmt_misc/*") // the pattern is sound
	return slices.ContainsFunc(handlers, func(path string) bool {
		handler, _ := os.ReadFile(path) // not all in the folder are handlers
		return handles(string(handler), name, head)
	})
}

// handles reads a handler as binfmt_misc shows it.
func handles(handler, name string, head []byte) bool {
	fields := map[string]string{}
	for line := range strings.Lines(handler) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		fields[key] = value
	}
	if _, enabled := fields["enabled"]; !enabled {
		return false
	}
	if extension := fields["extension"]; extension != "" {
		return filepath.Ext(name) == extension
	}
	offset, _ := strconv.Atoi(fields["offset"])
	magic, _ := hex.DecodeString(fields["magic"])
	mask, _ := hex.DecodeString(fields["mask"])
	padded := append(slices.Clone(head), make([]byte, offset+len(magic))...)
	for i, want := range magic {
		differs := padded[offset+i] ^ want
		if i < len(mask) {
			differs &= mask[i]
		}
		if differs != 0 {
			return false
		}
	}
	return len(magic) > 0
}
