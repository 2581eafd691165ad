package repo

import (
	"fmt"
	"net/url"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// gaps is what both formats record of what a backup does not hold.
type gaps struct {
	tree.Scope
	Root    string           `json:"root,omitempty"`
	Omitted []storedOmission `json:"omitted,omitempty"`
}

// storedOmission has its path escaped as in a URL, since JSON takes only UTF-8.
type storedOmission struct {
	Path   string                   `json:"path"`
	Reason lifecycle.OmissionReason `json:"reason"`
}

func gapsOf(p *tree.Plan, root string) gaps {
	g := gaps{Scope: p.Scope, Root: root}
	for _, omission := range p.Omitted {
		escaped := (&url.URL{Path: omission.Path}).EscapedPath()
		g.Omitted = append(g.Omitted, storedOmission{Path: escaped, Reason: omission.Reason})
	}
	return g
}

// applyTo gives a plan the scope and the omissions that the backup was saved with.
func (g gaps) applyTo(p *tree.Plan) error {
	p.Scope = g.Scope
	for _, stored := range g.Omitted {
		name, err := url.PathUnescape(stored.Path)
		if err != nil {
			return fmt.Errorf("%w: %w", tree.ErrDamaged, err)
		}
		p.Omitted = append(p.Omitted, tree.Omission{Path: name, Reason: stored.Reason})
	}
	return nil
}
