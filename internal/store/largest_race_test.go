//go:build race

package store_test

// Under the race detector, the largest bundle takes longer than the store waits for a
// call. This is still more than the revisions' share of the smallest quota.
const largestRevision = 4 << 20
