//go:build !race

package store_test

import "drover/internal/config"

const largestRevision = config.MaxBundleSize
