package tree

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Limits bound one transfer. They are checked before any content is sent, and again as it arrives.
// A zero field takes its default.
type Limits struct {
	Bytes   int64 // in all files together; 16 GiB by default
	Entries int   // files, folders and links; 500,000 by default
	Depth   int   // elements in a path; 128 by default
}

func (l Limits) withDefaults() (Limits, error) {
	if l.Bytes < 0 || l.Entries < 0 || l.Depth < 0 {
		return l, errors.New("a limit is negative")
	}
	return Limits{
		Bytes:   cmp.Or(l.Bytes, 16<<30),
		Entries: cmp.Or(l.Entries, 500_000),
		Depth:   cmp.Or(l.Depth, 128),
	}, nil
}

func (l Limits) tooManyBytes(at string) error {
	return fmt.Errorf("%w: more than %d bytes, at %.200q", ErrLimit, l.Bytes, at)
}

// LimitBytes omits the largest files until the rest are within the limit on bytes. Only a file that takes over a
// tenth of the limit can be omitted. If that is not enough, the error is [ErrLimit].
func (p *Plan) LimitBytes() error {
	room := p.Limits.Bytes
	var large []Item
	for _, it := range p.Items {
		switch {
		case !it.HasContent():
			continue
		case it.Size > p.Limits.Bytes/10:
			large = append(large, it)
		case it.Size > room:
			return p.Limits.tooManyBytes(it.Name)
		default:
			room -= it.Size
		}
	}
	slices.SortStableFunc(large, func(a, b Item) int { return cmp.Compare(a.Size, b.Size) })
	excess := PathSet{}
	for _, it := range large {
		if it.Size > room {
			excess.add(it.Name)
		} else {
			room -= it.Size
		}
	}
	if len(excess) > 0 {
		dropped := p.Drop(func(it Item) bool { return it.Mode.IsRegular() && excess[it.firstName()] })
		p.Omitted = append(p.Omitted, Omissions(OmitTooLarge, dropped)...)
	}
	return nil
}

// CheckEntries returns [ErrLimit] if the plan would have too many entries with so many more.
func (p *Plan) CheckEntries(more int) error {
	if len(p.Items)+len(p.Omitted)+more > p.Limits.Entries {
		return fmt.Errorf("%w: more than %d entries", ErrLimit, p.Limits.Entries)
	}
	return nil
}
