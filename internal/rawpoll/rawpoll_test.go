package rawpoll

import (
	"os"
	"testing"
	"time"
)

// A sleep that should end and does not is caught by the test's own timeout.
func TestSleepEndsForEachReasonAndLastsWithoutOne(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	defer writer.Close()
	s, err := New(int(reader.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	lasts := func(after string) {
		t.Helper()
		const d = 20 * time.Millisecond
		start := time.Now()
		s.Sleep(d)
		if time.Since(start) < d {
			t.Errorf("after %s, a sleep ended for no reason", after)
		}
	}
	for range 3 {
		s.Sleep(-time.Second)
		lasts("a timeout")

		s.Wake()
		s.Wake()
		s.Sleep(Forever)
		lasts("two wakes")

		time.AfterFunc(time.Millisecond, s.Wake)
		s.Sleep(Forever)
		lasts("a wake from elsewhere")

		if _, err := writer.WriteString("x"); err != nil {
			t.Fatal(err)
		}
		s.Sleep(Forever)
		s.Sleep(Forever) // it is still readable
		if _, err := reader.Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
		lasts("a read")
	}
}
