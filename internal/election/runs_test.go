//go:build !race

package election_test

const defaultRuns = 250
