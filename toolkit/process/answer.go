package process

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// answer is what tend.sh printed. None of it is trusted, and a line that makes no sense is passed over.
type answer struct {
	name             string // the process that was asked about
	processes        []Status
	services         []declaration
	verdict, failure string
	listening        bool
	// output begins at offset, if hasOutput is set.
	hasOutput bool
	offset    int64
	output    []byte
}

// info is what the host keeps of a process in the table. It is part of the stored format.
type info struct {
	Command   string    `json:"command"`
	StartedAt time.Time `json:"started_at"`
	Service   bool      `json:"service,omitempty"`
	Port      int       `json:"port,omitempty"`
}

func parseAnswer(printed []byte, sandbox string) (a answer) {
	for len(printed) > 0 {
		var line []byte
		line, printed, _ = bytes.Cut(printed, []byte("\n"))
		switch word, rest, _ := strings.Cut(string(line), " "); word {
		case "process":
			if status, ok := parseStatus(rest, sandbox); ok {
				a.processes = append(a.processes, status)
			}
		case "service":
			if name, text, _ := strings.Cut(rest, " "); checkName(name) == nil {
				a.services = append(a.services, parseDeclaration(name, text))
			}
		case "answer":
			a.verdict = rest
		case "error":
			a.failure = rest
		case "listening":
			a.listening = true
		case "output":
			offset, err := strconv.ParseInt(rest, 10, 62)
			a.hasOutput = err == nil
			a.offset = offset
			a.output = printed
			return a
		}
	}
	return a
}

func decode(text string) []byte {
	data, _ := base64.StdEncoding.DecodeString(text) // what is not base64 then fails as JSON
	return data
}

func parseStatus(line, sandbox string) (s Status, ok bool) {
	var run, last, encoded string
	var ended int64
	var about info
	_, err := fmt.Sscan(
		line,
		&s.Name,
		&run,
		&s.digest,
		&s.State,
		&s.ExitCode,
		&ended,
		&s.OutputSize,
		&s.Crashes,
		&last,
		&encoded,
	)
	s.Ref = s.Name + "@" + sandbox + run
	if err != nil || checkName(s.Name) != nil || !refPattern.MatchString(s.Ref) {
		return s, false
	}
	knownState := slices.Contains([]State{Running, Restarting, Exited, Stopped, Lost}, s.State)
	if err := json.Unmarshal(decode(encoded), &about); err != nil || !knownState {
		return s, false
	}
	s.Command = about.Command
	s.StartedAt = about.StartedAt
	s.Service = about.Service
	s.Port = about.Port
	s.LastOutput = strings.ToValidUTF8(string(decode(last[1:])), "\uFFFD")
	if ended > 0 && ended < 1<<34 {
		s.EndedAt = time.Unix(ended, 0).UTC()
	}
	return s, true
}

// status returns the status of the process that was asked about, unless the call has failed.
func (a answer) status(err error) (Status, error) {
	all := a.statuses()
	i := slices.IndexFunc(all, func(s Status) bool { return s.Name == a.name })
	switch {
	case err != nil:
		return Status{}, err
	case i < 0:
		return Status{}, fmt.Errorf("process %q: %w in this sandbox", a.name, ErrNoProcess)
	}
	return all[i], nil
}
