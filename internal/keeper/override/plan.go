package override

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"drover/internal/api"
)

const maxWeight = 256

// Plan turns a request into overrides, given a node's pools and the overrides that
// are in force.
func Plan(req api.BackendRequest, pools []api.PoolStats, existing []api.Override) ([]api.Override, error) {
	if err := validate(req); err != nil {
		return nil, err
	}
	chosen := func(pool string) bool {
		return req.Balancer == "" || pool == req.Balancer || !req.Exact && strings.HasPrefix(pool, req.Balancer+"/")
	}
	var planned []api.Override
	var poolNames, backendNames []string
	for _, pool := range pools {
		poolNames = append(poolNames, pool.Name)
		if !chosen(pool.Name) {
			continue
		}
		for _, b := range pool.Backends {
			backendNames = append(backendNames, b.Name)
			if key := b.Key(req.Backend); key != "" {
				planned = append(planned, words(req, pool.Name, key, b.ConfiguredWeight)...)
				// What was said of its address is overruled for good, and does not
				// lie in wait for the next host that gets this address.
				for _, old := range existing {
					if old.Pool == pool.Name && old.Backend == b.Address.String() {
						planned = append(planned, undo(req, old, key)...)
					}
				}
			}
		}
	}
	// A backend that is gone for now, as during its reboot, can still be resumed.
	for _, old := range existing {
		gone := api.BackendStats{Name: old.Backend}
		gone.Address, _ = netip.ParseAddrPort(old.Backend) // if that is what it is
		present := slices.ContainsFunc(pools, func(p api.PoolStats) bool {
			return p.Name == old.Pool && slices.ContainsFunc(p.Backends, api.BackendRef{Backend: old.Backend}.Fits)
		})
		if !present && chosen(old.Pool) && gone.Key(req.Backend) != "" && (req.Weight == nil || *req.Weight == api.ConfiguredWeight) {
			planned = append(planned, words(req, old.Pool, old.Backend, 0)...)
		}
	}
	switch {
	case len(planned) > 0:
		distinct := map[string]api.Override{}
		for _, o := range planned {
			if old, seen := distinct[Key(o)]; !seen || Undoes(old) {
				distinct[Key(o)] = o
			}
		}
		return Sorted(distinct), nil
	case len(pools) == 0:
		return nil, errors.New("the config has no balancers")
	case !slices.ContainsFunc(poolNames, chosen):
		return nil, fmt.Errorf("no balancer is named %q; there are %s", req.Balancer, some(poolNames))
	}
	return nil, fmt.Errorf("no backend has the name or address %q; there are %s", req.Backend, some(backendNames))
}

func validate(req api.BackendRequest) error {
	switch {
	case req.State == "" && req.Weight == nil:
		return errors.New("the request changes nothing")
	case !slices.Contains([]api.AdminState{"", api.AdminReady, api.AdminDrain, api.AdminMaint}, req.State):
		return fmt.Errorf("a backend's state is ready, drain or maint, not %q", req.State)
	case req.Weight == nil:
	case *req.Weight < api.ConfiguredWeight, *req.Weight > maxWeight && !req.Percent:
		return fmt.Errorf("a weight is from 0 to %d", maxWeight)
	}
	return nil
}

func words(req api.BackendRequest, pool, key string, configured int) (overrides []api.Override) {
	if req.State != "" {
		overrides = append(overrides, api.Override{Pool: pool, Backend: key, State: req.State})
	}
	if req.Weight == nil {
		return overrides
	}
	weight := *req.Weight
	if req.Percent && weight == 100 {
		weight = api.ConfiguredWeight
	} else if req.Percent {
		weight = min(configured*min(weight, 100*maxWeight)/100, maxWeight)
	}
	return append(overrides, api.Override{Pool: pool, Backend: key, Weight: weight})
}

// undo cancels an old override whose matter the request settles under another key.
func undo(req api.BackendRequest, old api.Override, key string) []api.Override {
	switch {
	case old.Backend == key || Undoes(old):
	case old.State != "" && req.State != "":
		return []api.Override{{Pool: old.Pool, Backend: old.Backend, State: api.AdminReady}}
	case old.State == "" && req.Weight != nil:
		return []api.Override{{Pool: old.Pool, Backend: old.Backend, Weight: api.ConfiguredWeight}}
	}
	return nil
}

func some(names []string) string {
	const most = 20
	slices.Sort(names)
	switch names = slices.Compact(names); {
	case len(names) == 0:
		return "none"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
