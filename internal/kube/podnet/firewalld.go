package podnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"

	"github.com/google/renameio/v2"
)

// firewalld rejects within its zones' chains, and may lock its table. So it gets a policy, as Docker gives it one.
const (
	firewalldPolicies = "/etc/firewalld/policies"
	policyFile        = firewalldPolicies + "/drover-pods.xml"

	// ANY is every zone, and not the machine itself.
	policyText = `<?xml version="1.0" encoding="utf-8"?>
<policy target="CONTINUE">
  <description>drover keeps this file. It lets the pods' packets be forwarded.</description>
  <ingress-zone name="ANY"/>
  <egress-zone name="ANY"/>
  <rule family="ipv4"><source address="%[1]s"/><accept/></rule>
  <rule family="ipv4"><destination address="%[1]s"/><accept/></rule>
</policy>
`
)

// admitFirewalld is admit for a machine that has firewalld, whether or not that runs now.
func admitFirewalld(ctx context.Context, pods netip.Prefix) error {
	text := fmt.Appendf(nil, policyText, pods)
	if old, _ := os.ReadFile(policyFile); bytes.Equal(old, text) {
		return nil
	}
	err := renameio.WriteFile(policyFile, text, 0o644, renameio.WithTempDir(firewalldPolicies))
	if err == nil {
		err = reloadFirewalld(ctx)
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	_ = os.Remove(policyFile) // so that the next call tries again
	return fmt.Errorf("letting pods through firewalld: %w", err)
}

func removeFirewalld(ctx context.Context) error {
	if err := os.Remove(policyFile); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return reloadFirewalld(ctx)
}

func reloadFirewalld(ctx context.Context) error {
	if exec.CommandContext(ctx, "firewall-cmd", "--state").Run() != nil {
		return ctx.Err() // it reads the file when it starts
	}
	if said, err := exec.CommandContext(ctx, "firewall-cmd", "--reload").CombinedOutput(); err != nil {
		return fmt.Errorf("firewall-cmd --reload: %w: %s", err, bytes.TrimSpace(said))
	}
	return nil
}
