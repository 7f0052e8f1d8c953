package dns

import (
	"slices"
	"strings"
	"testing"

	"drover/internal/lab/labtest"
)

func TestPublicSubnetIsNotLocal(t *testing.T) {
	r := serving(t, "forward: {.: 192.0.2.1}")
	r.SetNodes([]Node{{Name: "n2", Addr: ip("192.88.99.12")}})
	host := labtest.New(t).AddHost("n1") // 198.51.100.11/24 and 2001:db8::11/64
	for _, prefix := range []string{"10.1.0.1/24", "fd00::1/64", "100.64.0.1/24", "192.88.99.11/24", "2002::11/64"} {
		host.AddAddress(prefix)
	}
	host.Do(func() error {
		r.subnets.first.Do(func() { r.subnets.current.Store(readInterfaces()) }) // once, so never outside the host
		return nil
	})
	local := "127.0.0.2 ::1 10.1.0.2 fd00::2 198.51.100.13 2001:db8::13 192.88.99.11 2002::11 192.88.99.12"
	for allow, want := range map[string]string{
		"":                 local + " 192.0.2.100 10.2.0.1",
		"allow: local":     local + " 192.0.2.100",
		"allow: localnets": local + " 192.88.99.13 2002::13 100.64.0.2",
	} {
		r.apply("forward: {.: 192.0.2.1}\n"+allow, nil)
		v := r.view.Load()
		for client := range strings.FieldsSeq(local + " 192.0.2.100 10.2.0.1 192.88.99.13 2002::13 100.64.0.2 203.0.113.1") {
			if got := r.allows(v, v.Allow, ip(client)); got != slices.Contains(strings.Fields(want), client) {
				t.Errorf("with %q, %s is allowed: %v", allow, client, got)
			}
		}
	}
}
