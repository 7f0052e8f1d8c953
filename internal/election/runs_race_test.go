//go:build race

package election_test

// The race detector slows the simulation tenfold, and it has no goroutines.
const defaultRuns = 20
