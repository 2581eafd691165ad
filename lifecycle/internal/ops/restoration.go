package ops

import (
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Restoration is lifecycle.Restoration, with its time.
type Restoration struct {
	At           time.Time
	From         string
	Omitted      []Omission
	OmittedCount int
	Damaged      []string
}

// Omission is lifecycle.Omission.
type Omission struct{ Path, Reason string }

// Every write of a record carries its entries' restorations, so they are kept short.
const (
	maxListed     = 10
	maxListedText = 200
)

// forRecord makes r fit for a record. Its paths came from a sandbox.
func (r Restoration) forRecord(env *envs.Env) rules.Restored {
	fit := func(text string) string {
		text = env.Redact(text)
		return strings.ToValidUTF8(text[:min(len(text), maxListedText)], "")
	}
	restored := rules.Restored{At: r.At, From: fit(r.From), OmittedCount: max(r.OmittedCount, len(r.Omitted))}
	for _, omission := range r.Omitted[:min(len(r.Omitted), maxListed)] {
		restored.Omitted = append(restored.Omitted, fit(strings.ReplaceAll(omission.Reason, " ", "-")+" "+omission.Path))
	}
	for _, name := range r.Damaged[:min(len(r.Damaged), maxListed)] {
		restored.Damaged = append(restored.Damaged, fit(name))
	}
	return restored
}

func restorationOf(e *binding.Entry) Restoration {
	r := Restoration{At: e.RestoredAt, From: e.RestoredFrom, OmittedCount: e.OmittedCount, Damaged: e.Damaged}
	for _, text := range e.Omitted {
		reason, path, _ := strings.Cut(text, " ")
		r.Omitted = append(r.Omitted, Omission{path, reason})
	}
	return r
}
