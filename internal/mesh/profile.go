package mesh

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/memberlist"

	"drover/internal/config"
	"drover/internal/disk"
)

const (
	// profileFormat rises only if a field changes its meaning. New fields need none.
	profileFormat = 1

	// These limits keep a profile within memberlist's 512 bytes, beyond which
	// it panics, and leave room for more fields.
	maxHost       = 64
	maxVersion    = 48
	maxLabelBytes = 280 // as JSON
)

// profile is what a node says about itself.
type profile struct {
	Host    string        `json:"host"`
	Version string        `json:"version,omitempty"`
	Labels  config.Labels `json:"labels,omitempty"` // from its command line only
	// Twin is set by a node that has met another with its host name. Since the
	// node itself says so, all nodes agree on its name, and the name does not
	// change when the other dies.
	Twin bool `json:"twin,omitempty"`
}

type wireProfile struct {
	Format int `json:"format"`
	profile
}

func newProfile(host, version string, labels config.Labels) (profile, error) {
	if !validHost(host) {
		return profile{}, fmt.Errorf("the host name %q cannot name a node: it needs 1 to %d printable bytes", host, maxHost)
	}
	if encoded, _ := json.Marshal(labels); len(encoded) > maxLabelBytes {
		return profile{}, fmt.Errorf("the --label flags take %d bytes and at most %d fit; put some under `labels` in the config",
			len(encoded), maxLabelBytes)
	}
	version = strings.ToValidUTF8(version[:min(len(version), maxVersion)], "")
	p := profile{Host: host, Version: version, Labels: maps.Clone(labels), Twin: true}
	if size := len(p.encode()); size > memberlist.MetaMaxSize {
		return profile{}, fmt.Errorf("the host name, version and --label flags take %d bytes and at most %d fit", size, memberlist.MetaMaxSize)
	}
	p.Twin = false
	return p, nil
}

func (p profile) encode() []byte {
	data, _ := json.Marshal(wireProfile{profileFormat, p}) // strings always encode
	return data
}

func decodeProfile(data []byte) (profile, error) {
	var w wireProfile
	if err := disk.Decode(data, profileFormat, &w); err != nil {
		return profile{}, err
	}
	if !validHost(w.Host) {
		return profile{}, errors.New("a profile has no valid host name")
	}
	return w.profile, nil
}

func (p profile) equal(o profile) bool {
	return p.Host == o.Host && p.Version == o.Version && p.Twin == o.Twin && maps.Equal(p.Labels, o.Labels)
}

func validHost(host string) bool {
	return host != "" && len(host) <= maxHost && utf8.ValidString(host) &&
		!strings.ContainsFunc(host, func(r rune) bool { return !unicode.IsPrint(r) })
}
