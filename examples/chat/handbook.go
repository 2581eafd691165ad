package main

import (
	"cmp"
	"context"
	_ "embed"
	"slices"
	"strings"

	"github.com/sandbind/sandbind"
)

// handbook stands for your knowledge base. Each paragraph is a passage.
//
//go:embed handbook.txt
var handbook string

type searchQuery struct {
	Query string `json:"query" jsonschema:"Words to look for."`
}

// search runs in this process, whether a cell calls app.search or the model calls it as a tool. To search one user's
// documents, take the user from sandbind.KeyOf(ctx), and never from an argument.
var search = sandbind.Func("search", "Search the fruit shop's handbook, and return the three best passages.",
	func(_ context.Context, q searchQuery) ([]string, error) {
		words := strings.Fields(strings.ToLower(q.Query))
		score := func(passage string) (matches int) {
			for _, word := range words {
				matches += strings.Count(strings.ToLower(passage), word)
			}
			return matches
		}
		passages := strings.Split(strings.TrimSpace(handbook), "\n\n")
		passages = slices.DeleteFunc(passages, func(passage string) bool { return score(passage) == 0 })
		slices.SortStableFunc(passages, func(a, b string) int { return cmp.Compare(score(b), score(a)) })
		return passages[:min(len(passages), 3)], nil
	})
