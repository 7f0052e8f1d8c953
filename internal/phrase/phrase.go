// Package phrase puts lists and counts into words, for messages.
package phrase

import (
	"fmt"
	"slices"
	"strings"
)

// Each returns a text for each item.
func Each[T any](items []T, text func(T) string) (texts []string) {
	for _, item := range items {
		texts = append(texts, text(item))
	}
	return texts
}

// Join is strings.Join for values such as IPs.
func Join[T fmt.Stringer](items []T, separator string) string {
	return strings.Join(Each(items, T.String), separator)
}

// AtMost cuts a list that is too long, and ends it with how many more there are.
func AtMost(most int, texts []string) []string {
	if len(texts) <= most {
		return texts
	}
	return append(texts[:most:most], fmt.Sprintf("and %d more", len(texts)-most))
}

// Count gives "1 node", "2 nodes" and "2 addresses".
func Count(count int, noun string) string {
	switch {
	case count == 1:
	case strings.HasSuffix(noun, "s"):
		noun += "es"
	default:
		noun += "s"
	}
	return fmt.Sprint(count, " ", noun)
}

// Group is the names of which the same is said.
type Group[T any] struct {
	Names []string
	Text  string
	First T
}

// Gather groups items by their texts, in the order in which those first come.
func Gather[T any](items []T, split func(T) (name, text string)) (groups []Group[T]) {
	for _, item := range items {
		name, text := split(item)
		if i := slices.IndexFunc(groups, func(g Group[T]) bool { return g.Text == text }); i >= 0 {
			groups[i].Names = append(groups[i].Names, name)
		} else {
			groups = append(groups, Group[T]{[]string{name}, text, item})
		}
	}
	return groups
}

// List is the names with commas between them.
func (g Group[T]) List() string { return strings.Join(g.Names, ", ") }
