package cron

import (
	"archive/zip"
	_ "embed" // for the zones
	"io/fs"
	"strings"
	"time"
)

// zones is the IANA time zone database, which is in the public domain, as Go ships it.
// time.LoadLocation would prefer each machine's own files, and so nodes could disagree.
//
//go:generate cp $GOROOT/lib/time/zoneinfo.zip .
//go:embed zoneinfo.zip
var zones string

// Zone finds a time zone by its name, such as Europe/Berlin.
func Zone(name string) (*time.Location, bool) {
	data, err := fs.ReadFile(archive(), name)
	if err != nil {
		return nil, false
	}
	zone, err := time.LoadLocationFromTZData(name, data)
	return zone, err == nil
}

// ZoneNames lists all that Zone finds.
func ZoneNames() (names []string) {
	for _, file := range archive().File {
		names = append(names, file.Name)
	}
	return names
}

func archive() *zip.Reader {
	reader, _ := zip.NewReader(strings.NewReader(zones), int64(len(zones))) // a test reads it all
	return reader
}
