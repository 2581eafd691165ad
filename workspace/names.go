package workspace

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Storage has no times or sizes, so names carry them. Backups are ordered by a sequence number, since clocks differ.
var backupName = regexp.MustCompile(`^(\d{10})-(\d+)-([0-9a-f]{32})(\.retained|\.rewinding)?(?:\.tar\.gz|\.([0-9a-f]{8})-(\d+)-(\d+)-([0-9a-v]*)\.checkpoint)$`)

const (
	// An empty object beside a backup, or named for a token, marks that backup, or all from that sandbox.
	// Its name goes on with a dash and the time, in milliseconds.
	discardedSuffix = ".discarded"
	// packsFolder is in a session's folder. An empty object beside a pack marks it as damaged, or as unused
	// since a time.
	packsFolder   = "packs/"
	damagedSuffix = ".damaged"
	unusedSuffix  = ".unused-"
)

var labelEncoding = base32.NewEncoding("0123456789abcdefghijklmnopqrstuv").WithPadding(base32.NoPadding)

func tenantPrefix(tenant string) string    { return binding.Key{Tenant: tenant}.Hash() + "/" }
func sessionPrefix(key binding.Key) string { return tenantPrefix(key.Tenant) + key.Hash() + "/" }

// parseBackup describes a backup by its whole name alone.
func parseBackup(name string) (backup Backup, ok bool) {
	parts := backupName.FindStringSubmatch(path.Base(name))
	if parts == nil {
		return backup, false
	}
	sequence, _ := strconv.Atoi(parts[1])
	milliseconds, _ := strconv.ParseInt(parts[2], 10, 64)
	size, _ := strconv.ParseInt(parts[6], 10, 64)
	omitted, _ := strconv.Atoi(parts[7])
	label, _ := labelEncoding.DecodeString(parts[8])
	sum := sha256.Sum256([]byte(name))
	return Backup{
		Name: name, ID: fmt.Sprintf("%x", sum[:6]), Label: string(label), Token: binding.Token(parts[3]), SavedAt: time.UnixMilli(milliseconds).UTC(),
		Retained: parts[4] == ".retained", Incremental: parts[5] != "", sequence: sequence, rewinding: parts[4] == ".rewinding", size: size,
		OmittedCount: omitted,
	}, true
}

// named returns the backup with a name of its own in the session's folder. nonce is eight random hex digits.
func (b Backup) named(prefix, nonce string) Backup {
	var name strings.Builder
	fmt.Fprintf(&name, "%s%010d-%d-%s", prefix, b.sequence, b.SavedAt.UnixMilli(), b.Token)
	switch {
	case b.rewinding:
		name.WriteString(".rewinding")
	case b.Retained:
		name.WriteString(".retained")
	}
	if b.Incremental {
		fmt.Fprintf(&name, ".%s-%d-%d-%s.checkpoint", nonce, b.size, b.OmittedCount, labelEncoding.EncodeToString([]byte(b.Label)))
	} else {
		name.WriteString(".tar.gz")
	}
	parsed, _ := parseBackup(name.String())
	return parsed
}
