//go:build !linux

package cli

import (
	"context"
	"errors"

	"drover/internal/api"
)

func diagnoseAlone(context.Context, string, string, []string) (api.Diagnosis, error) {
	return api.Diagnosis{}, errors.New("the doctor looks at nodes, which run Linux; run it on one, or give --server")
}
