// Package order compares what package cmp does not.
package order

// FalseFirst orders false before true.
func FalseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// TrueFirst orders true before false.
func TrueFirst(a, b bool) int { return FalseFirst(b, a) }
