// Package inputs keeps copies of the application's trees of files in a sandbox: attachments, documents and skills.
//
// The copies are outside the workspace, so no checkpoint holds them. A sandbind.Client keeps them up to date for each
// turn: use this package only with leases of your own.
package inputs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/place"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// Input is a tree of files that a session's code can read.
type Input struct {
	// Name is its folder's: up to 64 letters, digits, dashes and underscores.
	Name string
	// Description tells the model what it holds.
	Description string
	// FS is the source, of up to 20,000 files and folders, and 1 GiB. Links, special files and empty folders are left
	// out.
	// With no Version, a folder that does not exist is an empty one.
	FS fs.FS
	// Version is any text that changes whenever the tree does. While it stays the same, FS is not read. Without it, all
	// of FS is read at each turn that runs code.
	Version string
	// Skills means that each folder at its top is an Agent Skill. The model is told the name and the description in
	// each one's SKILL.md.
	Skills bool
}

// Folder is where the copies are, except on the local provider when that is unconfined.
const Folder = "/var/tmp/sandbind/" + wire.InputsFolder

// ErrLimit means that a tree has too many files, or too many bytes.
var ErrLimit = errors.New("the input is over its limit")

const (
	maxInputs = 32
	maxBytes  = 1 << 30
	maxPath   = 1000
)

var validName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$`)

// Check returns an error that names the first input which cannot be given, if any. It reads no source.
func Check(all []Input) error {
	if len(all) > maxInputs {
		return fmt.Errorf("%w: there are over %d inputs", providers.ErrInvalid, maxInputs)
	}
	for i, input := range all {
		var problem string
		switch {
		case !validName.MatchString(input.Name):
			problem = "a name is 1 to 64 letters, digits, dashes and underscores, and starts with no dash"
		case slices.ContainsFunc(all[:i], func(other Input) bool { return other.Name == input.Name }):
			problem = "another has that name"
		case input.FS == nil:
			problem = "it has no FS"
		default:
			continue
		}
		return fmt.Errorf("%w: the input %.80q: %s", providers.ErrInvalid, input.Name, problem)
	}
	return nil
}

// Report tells what [Sync] did.
type Report struct {
	// Notices are for the model, as toolkit.Notify takes them.
	Notices []string
	// Failed has why an input could not be brought up to date, by its name. Its last whole copy, if any, is still
	// there.
	Failed map[string]error
	// Skipped names some of what was left out.
	Skipped []error
}

// Sync makes a sandbox's copies the same as their sources, and removes any others. It sends only the files that differ,
// and undoes what the sandbox's code has done to a copy. Its error is one that concerns all inputs.
func Sync(ctx context.Context, lease *lifecycle.Lease, all []Input) (Report, error) {
	if err := Check(all); err != nil {
		return Report{}, fmt.Errorf("inputs: %w", err)
	}
	if lease.As(new(providerkit.InMemory)) {
		return Report{}, nil
	}
	versions := map[string]string{}
	for _, input := range all {
		versions[input.Name] = input.versionDigest()
	}
	states, err := guest.Do(ctx, lease, wire.CheckInputs, versions, guest.Options{})
	if err != nil {
		return Report{}, fmt.Errorf("inputs: %w", err)
	}

	report := Report{Failed: map[string]error{}}
	if removed := slices.DeleteFunc(
		states.Removed,
		func(name string) bool { return !validName.MatchString(name) },
	); len(
		removed,
	) > 0 {
		report.notice("These inputs have been withdrawn: %s.", someOf(removed))
	}
	for _, input := range all {
		state := states.Inputs[input.Name]
		if state.IsCurrent {
			continue
		}
		u := &update{Input: input, lease: lease, theirs: state.Sums, isTouched: state.IsTouched}
		err := u.run(ctx)
		if stopped := cmp.Or(context.Cause(ctx), context.Cause(lease.Context())); stopped != nil {
			return report, fmt.Errorf("inputs: %w", stopped)
		}
		report.add(u, err, path.Join(place.Folders(lease)[0], wire.InputsFolder, input.Name))
	}
	return report, nil
}

// versionDigest keeps the host's own text out of the sandbox.
func (i Input) versionDigest() string {
	if i.Version == "" {
		return ""
	}
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(i.Version)))
}

func (r *Report) add(u *update, err error, folder string) {
	r.Skipped = append(r.Skipped, u.skipped...)
	if err != nil {
		r.Failed[u.Name] = err
	}
	switch {
	case err != nil && u.theirs == nil:
		r.notice("The input %s could not be copied, so its files are missing.", u.Name)
	case err != nil && u.isTouched:
		r.notice("The input %s could not be brought up to date, and what code did to it has not been undone.", u.Name)
	case err != nil:
		r.notice("The input %s could not be brought up to date, so its files may be old.", u.Name)
	case u.theirs == nil:
		r.notice("The input %s is in %s, with %s.", u.Name, folder, cmp.Or(someOf(u.added), "no files"))
	case len(u.added)+len(u.changed)+len(u.removed)+len(u.mended) > 0:
		r.notice("The input %s has changed.%s%s%s%s", u.Name, sentence("New", u.added), sentence("Changed", u.changed),
			sentence("Removed", u.removed), sentence("What code did to these has been undone", u.mended))
	}
}

func (r *Report) notice(format string, args ...any) {
	r.Notices = append(r.Notices, fmt.Sprintf(format, args...))
}

func sentence(heading string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf(" %s: %s.", heading, someOf(names))
}

// someOf lists as many names as fit four times in a notice.
func someOf(names []string) string {
	const room = 180
	var listed string
	for i, name := range slices.Sorted(slices.Values(names)) {
		quoted := strconv.Quote(name)
		switch {
		case len(listed)+len(quoted) > room && i == 0:
			return fmt.Sprintf("%d files", len(names))
		case len(listed)+len(quoted) > room:
			return fmt.Sprintf("%sand %d more", listed, len(names)-i)
		}
		listed += quoted + ", "
	}
	return strings.TrimSuffix(listed, ", ")
}
