package binding

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

var (
	errMissing  = errors.New("is missing")
	errRepeated = errors.New("is the same as an earlier one")
	errNotHex   = errors.New("is not 32 lowercase hex digits")
)

// endOfTime is the start of the year 10000, as a Unix time. RFC 3339 cannot express it.
const endOfTime = 253_402_300_800

// checker keeps the first failure of a series of checks.
type checker struct{ err error }

func (c *checker) check(field string, err error) {
	if err != nil && c.err == nil {
		c.err = &FieldError{Field: field, Err: err}
	}
}

// item takes the result of validating one item of a list.
func (c *checker) item(list string, index int, err error) {
	if err != nil && c.err == nil {
		c.err = within(fmt.Sprintf("%s[%d]", list, index), err)
	}
}

// name checks text that must be present and printable.
func (c *checker) name(field, s string) { c.check(field, checkName(s, MaxText)) }

// text checks any text, which may be empty.
func (c *checker) text(field, s string) {
	if s != "" {
		c.check(field, checkText(s, MaxText))
	}
}

// time checks a time, which may be zero. Both RFC 3339 and a non-negative Unix time must be able to express it.
func (c *checker) time(field string, t time.Time) {
	if !t.IsZero() && (t.Unix() < 0 || t.Unix() >= endOfTime) {
		c.check(field, errors.New("is not between the years 1970 and 9999"))
	}
}

func (c *checker) requiredTime(field string, t time.Time) {
	if t.IsZero() {
		c.check(field, errMissing)
	}
	c.time(field, t)
}

func (c *checker) token(field string, t Token) { c.check(field, checkHex(string(t))) }

func (c *checker) optionalToken(field string, t Token) {
	if t != "" {
		c.token(field, t)
	}
}

func (c *checker) tokens(field string, tokens []Token) {
	c.count(field, len(tokens), MaxEntries)
	for _, t := range tokens {
		c.token(field, t)
	}
}

func (c *checker) notNegative(field string, n int64) {
	if n < 0 {
		c.check(field, errors.New("is negative"))
	}
}

func (c *checker) count(field string, n, limit int) {
	if n > limit {
		c.check(field, fmt.Errorf("has %d items, over the limit of %d", n, limit))
	}
}

func checkHex(s string) error {
	if len(s) != 32 {
		return errNotHex
	}
	for _, char := range []byte(s) {
		isDigit := '0' <= char && char <= '9'
		isLetter := 'a' <= char && char <= 'f'
		if !isDigit && !isLetter {
			return errNotHex
		}
	}
	return nil
}

// within attributes err to the field named parent, or to a field inside it.
func within(parent string, err error) error {
	inner, ok := errors.AsType[*FieldError](err)
	if !ok {
		return &FieldError{Field: parent, Err: err}
	}
	if strings.HasPrefix(inner.Field, "[") {
		return &FieldError{Field: parent + inner.Field, Err: inner.Err}
	}
	return &FieldError{Field: parent + "." + inner.Field, Err: inner.Err}
}
