package seal

import "slices"

// Yield returns the ring with only its newest key for a purpose, made older than
// any that a merge may bring.
func (r Ring) Yield(purpose Purpose) Ring {
	serves := func(e Entry) bool { return e.Purpose == purpose }
	for _, newest := range slices.Backward(r) {
		if serves(newest) {
			newest.Serial = 0
			return append(Ring{newest}, slices.DeleteFunc(slices.Clone(r), serves)...)
		}
	}
	return r
}
