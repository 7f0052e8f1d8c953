package config

import (
	"slices"
	"strings"
)

// Image is what an image's name stood for on some node.
type Image struct {
	ID string `json:"id"` // the engine's, which differs between architectures
	// Digests are the REPOSITORY@DIGEST under which a registry may have it.
	Digests []string `json:"digests,omitempty"`
	// Pulled says that the registry had it under that name just then.
	Pulled bool `json:"pulled,omitempty"`
}

// Same reports whether two are one image, if perhaps for different architectures.
func (i Image) Same(other Image) bool {
	return i.ID == other.ID || slices.ContainsFunc(i.Digests, func(digest string) bool { return slices.Contains(other.Digests, digest) })
}

// As is the image on a node that knows it by this ID.
func (i Image) As(id string) Image {
	i.ID = id
	return i
}

// String is the short ID, as the engines list it.
func (i Image) String() string {
	id := strings.TrimPrefix(i.ID, "sha256:")
	return id[:min(len(id), 12)]
}
