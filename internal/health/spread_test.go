package health

import (
	"testing"
	"time"
)

func TestASecondCheckWaitsAtLeastHalfItsPause(t *testing.T) {
	for range 1000 {
		if pause := spread(time.Hour); pause < time.Hour/2 || pause > time.Hour {
			t.Fatalf("it waits %v of an hour", pause)
		}
	}
}
