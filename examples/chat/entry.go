package main

import (
	"crypto/rand"
	"slices"

	"github.com/sandbind/sandbind/toolkit"
)

type kind string

const (
	kindUser      kind = "user"
	kindAssistant kind = "assistant"
	kindTool      kind = "tool"
	kindUpload    kind = "upload" // Its text is the file's name.
	kindNotice    kind = "notice"
	kindProblem   kind = "problem"
)

// entry is one item of a conversation.
type entry struct {
	ID   int64 `json:"-"`
	Kind kind  `json:"kind"`
	// Text is a tool's output until that has a result.
	Text string `json:"text,omitempty"`
	// Message is the ID under which sandbind knows a user's message.
	Message string `json:"message,omitempty"`
	// Inherited marks a message that a branch began with. It can be edited only where it was sent.
	Inherited bool `json:"inherited,omitempty"`
	// Step joins the model's words to the calls that it made with them.
	Step string `json:"step,omitempty"`
	// Call is a tool's, or that of a message which is code. Typed marks the tool's entry for such a message.
	Call   *call           `json:"call,omitempty"`
	Typed  bool            `json:"typed,omitempty"`
	Result *toolkit.Result `json:"result,omitempty"`
	// Unfinished means that the model's words or a call are under way, or were cut off.
	Unfinished bool `json:"unfinished,omitempty"`
	// Stopped means that an unfinished call's command was ended, so that it is not running still.
	Stopped bool `json:"stopped,omitempty"`
	// Remedy is the job that may mend a problem, if any.
	Remedy action `json:"remedy,omitempty"`
}

// call is a request for a tool.
type call struct {
	ID        string `json:"id"`
	Tool      string `json:"tool"`
	Arguments string `json:"arguments"`
}

func newID() string { return rand.Text() }

func (e entry) images() []toolkit.Image {
	if e.Result == nil {
		return nil
	}
	return e.Result.Images
}

// lastMessageIn returns the index of the user's latest message, or -1.
func lastMessageIn(entries []entry) int {
	for i, e := range slices.Backward(entries) {
		if e.Kind == kindUser {
			return i
		}
	}
	return -1
}

// isAnswered reports whether the model has had the last word.
func isAnswered(entries []entry) bool {
	for _, e := range slices.Backward(entries) {
		switch e.Kind {
		case kindAssistant:
			return !e.Unfinished
		case kindUser, kindTool:
			return false
		}
	}
	return false
}
