package importer

import (
	"drover/internal/importer/bind"
	"drover/internal/importer/draft"
	"drover/internal/importer/fleet"
	"drover/internal/importer/haproxy"
	"drover/internal/importer/keepalived"
	"drover/internal/importer/source"
)

// format is the config language of another program.
type format struct {
	// score counts the lines that only this format has.
	score func(*source.File) int
	// convert gets all files of the format, in the order of the command line.
	// Its error is a syntax error or a passed limit, and names the line.
	convert func(*draft.Import, []*source.File) error
}

// formats lists them in the order in which they convert: addresses come first,
// so that the others can refer to them.
func formats() []format {
	return []format{
		{keepalived.Score, keepalived.Convert},

		{haproxy.Score, haproxy.Convert},

		{bind.Score, bind.Convert},
		{fleet.Score, fleet.Convert},
	}
}

// detect returns the index of the format that f is most like, or -1.
func detect(known []format, f *source.File) int {
	best, most := -1, 0
	for i, format := range known {
		if score := format.score(f); score > most {
			best, most = i, score
		}
	}
	return best
}

func whyUnknown(f *source.File) string {
	if len(f.Lines) == 0 {
		return "is empty"
	}
	return "is not a config of HAProxy, keepalived or BIND, nor a fleet unit"
}
