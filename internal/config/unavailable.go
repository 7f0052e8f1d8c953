package config

// notAvailable reports whether a key or a value belongs to a part of drover
// that this version lacks. The scope is that of the key's map, or the key that
// has the value.
func notAvailable(scope, word string) bool {
	switch scope + " " + word {
	case "path kernel":
		return true
	}
	return false
}
