// Package docs gives the binary the pages that it quotes.
package docs

import _ "embed" // for the directive

// Configuration is the reference, whose rows describe the keys in the JSON Schema.
//
//go:embed reference/configuration.md
var Configuration string
