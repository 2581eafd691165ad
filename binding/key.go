package binding

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxKeyPart is the longest tenant or session, in bytes.
const MaxKeyPart = 256

// Key names a session. Each part is 1 to [MaxKeyPart] bytes of valid UTF-8, is not blank and has no
// control characters. Keys are compared byte for byte: nothing is trimmed, folded or normalised.
type Key struct {
	Tenant  string
	Session string
}

// Validate returns an error that wraps [ErrInvalidKey] and names the rule, if k breaks one.
func (k Key) Validate() error {
	if err := checkName(k.Tenant, MaxKeyPart); err != nil {
		return fmt.Errorf("%w: tenant %w", ErrInvalidKey, err)
	}
	if err := checkName(k.Session, MaxKeyPart); err != nil {
		return fmt.Errorf("%w: session %w", ErrInvalidKey, err)
	}
	return nil
}

// String returns both parts quoted, which is unambiguous and safe to print.
func (k Key) String() string {
	return fmt.Sprintf("%q/%q", k.Tenant, k.Session)
}

// Hash returns 32 lowercase hex digits that stand for k in labels and file names.
// The value for a given key never changes between releases.
func (k Key) Hash() string {
	sum := sha256.Sum256([]byte(k.Tenant + "\x00" + k.Session))
	return hex.EncodeToString(sum[:16])
}

// PoolPrefix and an environment's name make the tenant of the records of that environment's warm pool.
// They are no sessions, and no application's tenant may start with it.
const PoolPrefix = "sandbind-pool/"

// Pool returns the environment whose warm pool the record belongs to, if it is a pool's.
func (k Key) Pool() (environment string, ok bool) {
	environment, ok = strings.CutPrefix(k.Tenant, PoolPrefix)
	if !ok {
		return "", false
	}
	return environment, true
}

// checkName applies the rules for a part of a key to any name.
func checkName(s string, limit int) error {
	if len(s) <= limit && isVisibleASCII(s) {
		return nil
	}
	if err := checkText(s, limit); err != nil {
		return err
	}
	switch {
	case s == "":
		return errors.New("is empty")
	case strings.TrimSpace(s) == "":
		return errors.New("is blank")
	case strings.ContainsFunc(s, unicode.IsControl):
		return errors.New("contains a control character")
	}
	return nil
}

// isVisibleASCII is the fast path of checkName. Nearly every name takes it, and each read checks a dozen.
func isVisibleASCII(s string) bool {
	for i := range len(s) {
		if s[i] <= ' ' || s[i] > '~' {
			return false
		}
	}
	return s != ""
}

// checkText accepts any text, empty included, that JSON carries unchanged.
func checkText(s string, limit int) error {
	if len(s) > limit {
		return fmt.Errorf("is %d bytes long, over the limit of %d", len(s), limit)
	}
	if !utf8.ValidString(s) {
		return errors.New("is not valid UTF-8")
	}
	return nil
}
