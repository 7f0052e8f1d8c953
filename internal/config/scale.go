package config

import (
	"fmt"
	"maps"
	"slices"

	"drover/internal/escape"
)

// scale puts the numbers that `drover scale` has set in place of the file's.
func (c *Config) scale(counts map[string]int) error {
	names := c.serviceNames()
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		count, i := counts[name], slices.Index(names, name)
		if i < 0 {
			return fmt.Errorf("no service is named %s%s", escape.Quote(name), didYouMean(name, names))
		}
		switch s := &c.Services[i]; {
		case s.Everywhere:
			return fmt.Errorf("%s has `replicas: all`; change its `where` instead", name)
		case count < 0 || count > maxReplicas:
			return fmt.Errorf("%s can have 0 to %d replicas, not %d", name, maxReplicas, count)
		case s.Majority != "" && count > 0 && count < 3:
			return fmt.Errorf("%s has `majority`, which needs 3 replicas or more", name)
		default:
			s.Replicas = count
		}
	}
	return nil
}
