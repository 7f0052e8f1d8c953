package pglab

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"drover/internal/lab"
)

// Roles says which machine does what.
type Roles struct{ Primary, Synchronous *lab.Host }

// member is what Patroni says of its own machine.
type member struct {
	Replication []struct{ State string }
}

// Await waits until the hosts, or all, are ready for a fault: one is the primary,
// all others stream from it, and one of those may succeed it.
func (d *Database) Await(ctx context.Context, hosts ...*lab.Host) (roles Roles, err error) {
	if len(hosts) == 0 {
		hosts = d.Hosts
	}
	err = await(ctx, func(ctx context.Context) error {
		roles = Roles{}
		var primary member
		for _, host := range hosts {
			if m, ok := d.ask(ctx, host, "/primary"); ok {
				roles.Primary, primary = host, m
			} else if _, ok := d.ask(ctx, host, "/synchronous"); ok {
				roles.Synchronous = host
			}
		}
		streaming := slices.DeleteFunc(primary.Replication, func(r struct{ State string }) bool { return r.State != "streaming" })
		if roles.Primary == nil || roles.Synchronous == nil || len(streaming) != len(hosts)-1 {
			return fmt.Errorf("the roles are %+v, and %d standbys stream", roles, len(streaming))
		}
		return nil
	})
	return roles, err
}

// AwaitPrimary waits until one of the hosts is the primary.
func (d *Database) AwaitPrimary(ctx context.Context, hosts ...*lab.Host) error {
	return await(ctx, func(ctx context.Context) error {
		for _, host := range hosts {
			if _, ok := d.ask(ctx, host, "/primary"); ok {
				return nil
			}
		}
		return fmt.Errorf("none of %v is the primary", hosts)
	})
}

// ask reports whether a host's Patroni says yes to a path.
func (d *Database) ask(ctx context.Context, host *lab.Host, path string) (m member, yes bool) {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DialContext: d.Client.Dial, DisableKeepAlives: true}}
	url := "http://" + netip.AddrPortFrom(host.IP(), PatroniPort).String() + path
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return m, false
	}
	response, err := client.Do(request)
	if err != nil {
		return m, false
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&m)
	return m, err == nil && response.StatusCode == http.StatusOK
}
