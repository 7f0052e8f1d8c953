package config

// File is a file that the config names, with its content when it was loaded.
type File struct {
	Path string // absolute, on this node
	Data []byte
}
