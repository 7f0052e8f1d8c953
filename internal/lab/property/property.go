// Package property runs property tests with a fixed seed, so that a commit always
// gets the same verdict. To try new cases, set RAPID_SEED, or give -rapid.seed;
// 0 is a random one.
package property

import (
	"flag"
	"os"
	"testing"

	"pgregory.net/rapid"
)

// This runs before the flags are parsed, and so only changes the default.
func init() {
	if _, chosen := os.LookupEnv("RAPID_SEED"); chosen {
		return
	}
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

// Check fails the test if it finds a case for which holds fails.
func Check(t *testing.T, holds func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, holds)
}
