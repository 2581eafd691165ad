package repo

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/hex"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/folders"
	"github.com/sandbind/sandbind/internal/random"
)

// A Storage has no times or sizes, so names carry them. Backups are ordered by a sequence number, since clocks differ.
var backupName = regexp.MustCompile(`^(?P<sequence>\d{10})-(?P<time>\d+)-(?P<token>[0-9a-f]{32})` +
	`(?P<flag>\.retained|\.rewinding)?` +
	`(?:\.tar\.gz|\.(?P<nonce>[0-9a-f]{8})-(?P<size>\d+)-(?P<omitted>\d+)-(?P<label>[0-9a-v]*)\.checkpoint)$`)

const (
	retainedFlag    = ".retained"
	provisionalFlag = ".rewinding"

	// discardedSuffix follows a backup's name, or a token, in the mark that discards that backup, or all from that
	// sandbox. A dash and the time in milliseconds follow it.
	discardedSuffix = ".discarded"

	// packsFolder is in a session's folder. The suffixes follow a pack's name in its marks.
	packsFolder   = "packs/"
	damagedSuffix = ".damaged"
	unusedSuffix  = ".unused-" // and the time in milliseconds
)

var labelEncoding = base32.NewEncoding("0123456789abcdefghijklmnopqrstuv").WithPadding(base32.NoPadding)

// sessionFolders returns the prefixes of the sessions that the names belong to, sorted.
func sessionFolders(names []string) []string {
	length := len(folders.Session(binding.Key{}))
	found := map[string]bool{}
	for _, name := range names {
		if len(name) <= length {
			continue
		}
		if prefix := name[:length]; strings.HasSuffix(prefix, "/") && strings.Count(prefix, "/") == 2 {
			found[prefix] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// parseBackup describes a backup by its whole name alone.
func parseBackup(name string) (_ Backup, ok bool) {
	match := backupName.FindStringSubmatch(path.Base(name))
	if match == nil {
		return Backup{}, false
	}
	part := func(group string) string { return match[backupName.SubexpIndex(group)] }
	number := func(group string) int64 {
		n, _ := strconv.ParseInt(part(group), 10, 64) // zero if the name has no such part
		return n
	}
	label, _ := labelEncoding.DecodeString(part("label"))
	sum := sha256.Sum256([]byte(name))
	return Backup{
		Name:         name,
		ID:           hex.EncodeToString(sum[:6]),
		Label:        string(label),
		Token:        binding.Token(part("token")),
		SavedAt:      time.UnixMilli(number("time")).UTC(),
		Retained:     part("flag") == retainedFlag,
		Incremental:  part("nonce") != "",
		OmittedCount: int(number("omitted")),
		sequence:     int(number("sequence")),
		provisional:  part("flag") == provisionalFlag,
		manifestSize: number("size"),
	}, true
}

// withNewName returns the backup with a name of its own in a session's folder, and the ID that goes with that.
func (b Backup) withNewName(prefix string) Backup {
	name := fmt.Sprintf("%s%010d-%d-%s", prefix, b.sequence, b.SavedAt.UnixMilli(), b.Token)
	switch {
	case b.provisional:
		name += provisionalFlag
	case b.Retained:
		name += retainedFlag
	}
	if b.Incremental {
		label := labelEncoding.EncodeToString([]byte(b.Label))
		name += fmt.Sprintf(".%s-%d-%d-%s.checkpoint", random.Hex(4), b.manifestSize, b.OmittedCount, label)
	} else {
		name += ".tar.gz"
	}
	named, _ := parseBackup(name)
	return named
}

// mark is an empty object whose name has a time.
type mark struct {
	name string
	at   time.Time
}

// parseDiscardMark also returns what the mark is for: a backup's name, or a session's prefix and a token.
// A mark from release 0.2 or earlier has no time.
func parseDiscardMark(name string) (subject string, _ mark, ok bool) {
	subject, rest, ok := strings.Cut(name, discardedSuffix)
	if !ok || rest == "" {
		return subject, mark{name: name}, ok
	}
	milliseconds, err := strconv.ParseInt(strings.TrimPrefix(rest, "-"), 10, 64)
	return subject, mark{name: name, at: time.UnixMilli(milliseconds)}, err == nil
}
