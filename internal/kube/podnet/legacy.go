package podnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// The tables of iptables-legacy cannot be reached by netlink, so its own program changes them.

// admitLegacy is admit for those tables.
func admitLegacy(ctx context.Context, pods netip.Prefix) error {
	chain, err := legacyForwarding(ctx)
	if err != nil || !strings.Contains(chain, "-P FORWARD DROP") || strings.Contains(chain, mark+pods.String()) {
		return err
	}
	return editLegacy(ctx, "--append", pods)
}

func removeLegacy(ctx context.Context, pods netip.Prefix) error {
	chain, err := legacyForwarding(ctx)
	if err != nil || !strings.Contains(chain, mark+pods.String()) {
		return err
	}
	return editLegacy(ctx, "--delete", pods)
}

// legacyForwarding lists the chain, if the machine has it. To ask for it would make it.
func legacyForwarding(ctx context.Context) (string, error) {
	tables, _ := os.ReadFile("/proc/thread-self/net/ip_tables_names") // missing without the module
	if !slices.Contains(strings.Fields(string(tables)), "filter") {
		return "", nil
	}
	chain, err := iptablesLegacy(ctx, "--list-rules", "FORWARD")
	if errors.Is(err, exec.ErrNotFound) {
		return "", nil
	}
	return chain, err
}

func editLegacy(ctx context.Context, action string, pods netip.Prefix) error {
	for _, side := range []string{"--source", "--destination"} {
		_, err := iptablesLegacy(ctx, action, "FORWARD", side, pods.String(), "--match", "comment", "--comment", mark+pods.String(), "--jump", "ACCEPT")
		if err != nil {
			return err
		}
	}
	return nil
}

func iptablesLegacy(ctx context.Context, args ...string) (string, error) {
	said, err := exec.CommandContext(ctx, "iptables-legacy", append([]string{"--wait", "5"}, args...)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("iptables-legacy: %w: %s", err, bytes.TrimSpace(said))
	}
	return string(said), nil
}
