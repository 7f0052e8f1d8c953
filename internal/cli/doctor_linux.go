package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"drover/internal/api"
	"drover/internal/keeper/doctor"
)

// diagnoseAlone runs the doctor in this process, as no node runs here.
func diagnoseAlone(ctx context.Context, configPath, dataDir string, hosts []string) (api.Diagnosis, error) {
	host, err := os.Hostname()
	if err != nil {
		return api.Diagnosis{}, fmt.Errorf("reading the host name: %w", err)
	}
	name, _, _ := strings.Cut(host, ".")
	return doctor.Alone(ctx, name, configPath, dataDir, hosts)
}
