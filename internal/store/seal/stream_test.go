package seal

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"drover/internal/lab/property"
)

func TestAStreamOpensOnlyWholeAndWithOneOfItsKeys(t *testing.T) {
	const chunk, tag = 64 << 10, 16 // age's
	keys := []Key{NewKey(), NewKey()}
	open := func(sealed []byte, keys ...Key) ([]byte, error) {
		r, err := Open(bytes.NewReader(sealed), keys)
		if err != nil {
			return nil, err
		}
		return io.ReadAll(r)
	}
	property.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(0, 3).Draw(t, "chunks")*chunk + rapid.IntRange(0, 40).Draw(t, "rest")
		plain := bytes.Repeat([]byte("canary"), size)[:size]
		var buffer bytes.Buffer
		err := Stream(&buffer, keys, func(w io.Writer) error {
			_, err := w.Write(plain)
			return err
		})
		sealed := buffer.Bytes()
		if err != nil || bytes.Contains(sealed, []byte("canary")) {
			t.Fatalf("not sealed: %v", err)
		}
		for _, key := range keys {
			if got, err := open(sealed, NewKey(), key); err != nil || !bytes.Equal(got, plain) {
				t.Fatalf("got %d of %d bytes: %v", len(got), size, err)
			}
		}
		if _, err := open(sealed, NewKey()); !errors.Is(err, ErrNoKey) {
			t.Fatalf("with another key: %v", err)
		}

		at := rapid.IntRange(0, len(sealed)-1).Draw(t, "at")
		flipped := slices.Clone(sealed)
		flipped[at] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		lastChunk := (size-1)%chunk + 1 + tag
		for what, bad := range map[string][]byte{
			"flipped": flipped, "cut": sealed[:at], "without its last chunk": sealed[:len(sealed)-lastChunk],
			"extended": append(slices.Clone(sealed), 0),
		} {
			if _, err := open(bad, keys...); !errors.Is(err, ErrDamaged) {
				t.Fatalf("a stream that is %s: %v", what, err)
			}
		}
	})
}
