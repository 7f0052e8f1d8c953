package config

// The limits of a config. docs/reference/configuration.md states them.
const (
	// MaxConfigSize bounds the config file, in bytes.
	MaxConfigSize = 256 << 10
	// MaxFileSize bounds each file that the config names, except a zone's, and
	// the secret.
	MaxFileSize = 1 << 20
	// MaxBundleSize bounds the config and all of its files together.
	MaxBundleSize = 16 << 20
	// MaxAddresses is how many addresses one heartbeat has room for.
	MaxAddresses = 128
	// MaxIndex is above the index of every replica, also of an earlier release.
	MaxIndex = maxReplicas
	// MinSecretSize is the length of the shortest secret, in bytes.
	MinSecretSize = 32
)

const (
	maxDepth     = 32      // of nested lists and maps, also through aliases
	maxTokens    = 100_000 // keys, values and punctuation, as written
	maxExpanded  = 100_000 // keys and values, with every alias written out
	maxEntries   = 4096    // of one list or map
	maxKeySize   = 255
	maxTextSize  = 4 << 20 // bytes of keys and values, with every alias written out
	maxNameSize  = 63
	maxIPs       = 32 // of one address
	maxListeners = 1024
	maxNodes     = 1024
	maxErrors    = 100
)
