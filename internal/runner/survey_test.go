package runner

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"drover/internal/config"
)

func TestSurveyTellsWholeFoldersFromEmptyAndArrivingOnes(t *testing.T) {
	root := t.TempDir()
	r, err := New(Options{DataDir: root}, &config.Config{})
	if err != nil {
		t.Fatal(err)
	}
	put := func(paths ...string) {
		for _, path := range paths {
			if err := os.MkdirAll(filepath.Join(root, keptDir, "db", path), 0o700); err != nil {
				t.Fatal(err)
			}
		}
	}
	var found *Survey
	survey := func() {
		if found, err = r.SurveyData(found); err != nil {
			t.Fatal(err)
		}
	}
	put("10/rows", "2/rows", "3", "4/lost+found", "05/rows", "6.old/rows", "20270102/rows")
	survey()
	if !slices.Equal(found.Full["db"], []int{2, 10}) || len(found.Arriving) > 0 {
		t.Fatalf("it finds %v", found)
	}
	began := time.Now()
	put("2/more", "3/deep/down")
	survey()
	if !slices.Equal(found.Full["db"], []int{2, 3, 10}) || time.Since(began) < restFor/2 && !slices.Equal(found.Arriving["db"], []int{3}) {
		t.Fatalf("during a copy it finds %v", found)
	}
	time.Sleep(restFor)
	survey()
	if len(found.Arriving) > 0 {
		t.Errorf("after the copy it finds %v", found)
	}
}
