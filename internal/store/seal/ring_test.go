package seal

import (
	"errors"
	"reflect"
	"testing"
)

func TestWhatWasSealedOutlivesItsSecret(t *testing.T) {
	old, next := NewKey(), NewKey()
	before := Ring{}.Add(Revisions, []Key{old})
	box := before.Keys(Revisions, []Key{old})[0].Seal([]byte("a private key"))

	ring := before
	for _, secrets := range [][]Key{{old, next}, {next, old}, {next}} {
		if ring = ring.Merge(nil, secrets); !reflect.DeepEqual(ring.Merge(before, secrets), ring) {
			t.Fatal("merging again changed the ring, so the leader would write it for ever")
		}
	}
	if len(ring.Keys(Revisions, []Key{old})) != 0 || ring.HasUnder(Revisions, next) {
		t.Error("the retired secret still opens the ring, or its key passes for a new one")
	}
	if _, err := box.Open(before.Keys(Revisions, []Key{next})); !errors.Is(err, ErrNoKey) {
		t.Errorf("the new secret alone opens an old ring: %v", err)
	}
	restored := before.Merge(ring, []Key{next})
	if plain, err := box.Open(restored.Keys(Revisions, []Key{next})); string(plain) != "a private key" {
		t.Errorf("after a restore: %q, %v", plain, err)
	}
}

func TestKeysThatCannotBeOpenedAreKept(t *testing.T) {
	lost, other := NewKey(), NewKey()
	ring := Ring{}.Add(Outside, []Key{lost}).Merge(nil, []Key{other}).Add(Outside, []Key{other})
	if keys := ring.Keys(Outside, []Key{other, lost}); len(keys) != 2 || keys[0].ID() != ring[1].ID {
		t.Errorf("got %d keys, want both with the newest first", len(keys))
	}
}

func TestAChangedBoxDoesNotOpen(t *testing.T) {
	key := NewKey()
	box := key.Seal([]byte("text"))
	box.Data[len(box.Data)/2] ^= 1
	if _, err := box.Open([]Key{key}); err == nil {
		t.Error("it opened")
	}
}
