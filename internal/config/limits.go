package config

// The limits of a config. docs/configuration.md states them.
const (
	// MaxConfigSize bounds the config file, in bytes.
	MaxConfigSize = 256 << 10
	// MaxFileSize bounds each file that the config names, and the secret.
	MaxFileSize = 1 << 20
	// MaxBundleSize bounds the config and all of its files together.
	MaxBundleSize = 1 << 20
	// MaxAddresses is how many addresses one heartbeat has room for.
	MaxAddresses = 128
	// MinSecretSize is the length of the shortest secret, in bytes.
	MinSecretSize = 32
)
