package config

import "testing"

func TestOtherRoleIsAPathInABalancersCheck(t *testing.T) {
	for text, want := range map[string]string{
		withKey("check: {tcp: true, other_role: /replica}"):                                        "applies only to a check by http or https",
		withKey("check: {http: /primary, other_role: replica}"):                                    "expected a path",
		address("check: {http: /primary, other_role: /replica}"):                                   "only to a balancer's check",
		nodes("3") + "services: {s: {command: x, port: 80, check: {http: /, other_role: /other}}}": "must pass in every role",
	} {
		expectError(t, text, want)
	}
}

func TestOtherRoleSendsNoCredentialToAnUnverifiedServer(t *testing.T) {
	guarded, withheld := Check{Path: "/primary", OtherRole: "/replica?token=x&lag=1"}.Guarded()
	if guarded.OtherRole != "/replica?lag=1" || withheld == "" {
		t.Errorf("it asks %s, and withholds %q", guarded.OtherRole, withheld)
	}
}
