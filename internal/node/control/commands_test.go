package control

import (
	"errors"
	"testing"

	"drover/internal/api"
)

// scale tries again after ErrStale, and after nothing else.
func TestAnOvertakenChangeIsStale(t *testing.T) {
	head := api.Revision{Number: 3, Digest: "theirs"}
	if _, err := guardOf(head, new(int64(2)), "mine"); !errors.Is(err, ErrStale) {
		t.Errorf("planned at revision 2: %v", err)
	}
	for base, digest := range map[int64]string{3: "mine", 2: "theirs"} {
		if guard, err := guardOf(head, &base, digest); err != nil || !guard.Is(head) {
			t.Errorf("%q, planned at revision %d: %v, %v", digest, base, guard, err)
		}
	}
}
