package config

import (
	"slices"
	"strconv"
	"strings"
)

// Canary is where each new version of a service waits until it is promoted. The zero
// value is none.
type Canary struct {
	Share    int // of the traffic, in percent
	Replicas int
}

// canary reads the key of a service that has all else.
func (v value) canary(s Service) (c Canary) {
	if !v.given() {
		return c
	}
	f := v.fields("a map such as {share: 10%, replicas: 1}")
	c.Share = f.require("share").share()
	replicasAt := f.get("replicas")
	c.Replicas = replicasAt.integer(1, 1, maxReplicas)
	f.done()
	switch {
	case s.Everywhere || s.Replicas == 0:
	case (s.Data || s.Exclusive) && c.Replicas >= s.Replicas:
		v.errorf("with `data` or `exclusive` a canary takes a replica's place, so the service needs more than %d; it has %d", c.Replicas, s.Replicas)
	case c.Replicas > s.Replicas:
		replicasAt.errorf("is more than the service's %d", s.Replicas)
	}
	return c
}

func (v value) share() int {
	const want = "a whole percentage from 1% to 99%"
	text, ok := v.scalar(want)
	digits, marked := strings.CutSuffix(text, "%")
	percent, err := strconv.Atoi(strings.TrimSpace(digits))
	if ok && (!marked || err != nil || percent < 1 || percent > 99) {
		v.mismatch(want)
	}
	return percent
}

// HasCanary reports whether any service has one.
func (c *Config) HasCanary() bool {
	return slices.ContainsFunc(c.Services, func(s Service) bool { return s.Canary.Share > 0 })
}

// HeldAt is how many replicas of its version a service may have until that is promoted, or 0 for all.
func (s Service) HeldAt() int {
	if !s.Held {
		return 0
	}
	return s.Canary.Replicas
}
