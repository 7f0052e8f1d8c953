package scheduler

import (
	"slices"

	"drover/internal/config"
)

// keptPins is for how many of a service's former good versions the image is kept, for a rollback.
const keptPins = 5

// Pin is the image of one version of a service. In the schedule it is the one that all
// nodes run; in a report, the one that the node has found.
type Pin struct {
	Service string       `json:"service"`
	Version string       `json:"version"`
	Image   config.Image `json:"image"`
	// Good says that the version has been the good one. The image of any other is
	// forgotten with its last copy, so that another try takes what its tag then stands for.
	Good bool `json:"good,omitempty"`
}

func (p Pin) key() Key { return Key{Service: p.Service, Version: p.Version} }

func (k Key) anyIndex() Key { return Key{Service: k.Service, Version: k.Version} }

// ImageOf returns the image of a copy's version among some pins, or nil.
func ImageOf(pins []Pin, k Key) *config.Image {
	if i := slices.IndexFunc(pins, func(p Pin) bool { return p.key() == k.anyIndex() }); i >= 0 {
		return &pins[i].Image
	}
	return nil
}

// A claim is how good a reason a node gives for its image to be chosen.
type claim int

const (
	noClaim claim = iota
	hasCopy       // which may be stale
	hasPulled
	runsIt
)

// pinImages chooses an image for each version that has none. A choice never changes.
func (r *round) pinImages() {
	pinned, used := map[Key]bool{}, map[Key]bool{}
	for _, p := range r.next.Images {
		pinned[p.key()] = true
	}
	r.next.Images = slices.Clone(r.next.Images)
	for _, a := range r.next.Assignments {
		key := a.anyIndex()
		if used[key] = true; pinned[key] || ImageOf(r.Reports[a.ID].Images, key) == nil {
			continue
		}
		pinned[key] = true // or not to be in this round
		if image := r.chooseImage(key); image != nil {
			r.next.Images = append(r.next.Images, Pin{Service: a.Service, Version: a.Version, Image: *image})
		}
	}
	former := map[string]int{}
	for i, p := range slices.Backward(r.next.Images) {
		s, exists := r.services[p.Service]
		good := p.Version == r.good[p.Service].Version
		r.next.Images[i].Good = p.Good || good
		if used[p.key()] || p.Version == s.Version || good {
			continue
		}
		if p.Good {
			former[p.Service]++
		}
		if !exists || !p.Good || former[p.Service] > keptPins {
			r.next.Images = slices.Delete(r.next.Images, i, i+1)
		}
	}
}

// chooseImage takes a node's mere copy only when no other node may yet pull the image.
func (r *round) chooseImage(key Key) (chosen *config.Image) {
	best, awaited := noClaim, false
	for _, a := range r.next.Assignments {
		if a.anyIndex() != key || !a.Runs() {
			continue
		}
		c, _ := r.copyOf(a)
		image, has := ImageOf(r.Reports[a.ID].Images, key), hasCopy
		switch {
		case image == nil:
			has, awaited = noClaim, awaited || !r.down[a.ID] && c.State != stateFailed
		case c.PID != 0 || c.Restarts > 0 || c.State == stateReady:
			has = runsIt
		case image.Pulled:
			has = hasPulled
		}
		if has > best {
			best, chosen = has, image
		}
	}
	if best == hasCopy && awaited {
		return nil
	}
	return chosen
}

func samePins(a, b []Pin) bool {
	return slices.EqualFunc(a, b, func(a, b Pin) bool { return a.key() == b.key() && a.Good == b.Good })
}
